# Switch on with `python3 bootstrap.py pre-commit install`.
# The hooks run the project's own tools, at the versions that .ci/run uses.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: python3 bootstrap.py ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: python3 bootstrap.py ruff format --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: mypy
        name: mypy
        entry: python3 bootstrap.py mypy
        language: system
        files: ^diffusion_planner/.*\.py$
        pass_filenames: false
      - id: lint-imports
        name: import direction
        entry: python3 bootstrap.py lint-imports
        language: system
        files: ^diffusion_planner/.*\.py$
        pass_filenames: false
