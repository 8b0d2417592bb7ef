import numpy as np
import pytest

from diffusion_planner.core.errors import InputError
from diffusion_planner.ingest.track_files import read_tracks
from diffusion_planner.scene.layout import AgentKind

CLEAN = """\
track_id,frame_id,timestamp_ms,agent_type,x,y,vx,vy,psi_rad,length,width
7,1,100,car,1.5,-2.25,0,0,0.5,4.2,1.9
7,2,200,car,2.5,-2.25,0,0,0.5,4.2,1.9
P1,2,200,pedestrian/bicycle,9.5,8.5,0,0,,,
"""
LINES = CLEAN.splitlines()


def read(tmp_path, text):
    path = tmp_path / "tracks.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_tracks(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n7,", "\n7.0,").replace("_", " "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", ").upper(),
        "Junction 4\n\n" + CLEAN + ",,,,,\n\n",
        "\n".join([LINES[0], *LINES[:0:-1]]),
        "\n".join(",".join(f'"{cell}"' for cell in line.split(",")[::-1]) for line in LINES),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    car, walker = read(tmp_path, text)
    assert (car.id, car.kind, car.size) == ("7", AgentKind.VEHICLE, (4.2, 1.9))
    assert car.stamp.tolist() == [100_000_000, 200_000_000]
    assert car.position.tolist() == [[1.5, -2.25], [2.5, -2.25]]
    assert car.heading.tolist() == [0.5, 0.5]
    assert (walker.id, walker.kind, walker.size) == ("P1", AgentKind.PEDESTRIAN, (0.6, 0.6))
    assert np.isnan(walker.heading).all()


def test_five_columns_are_enough_and_unix_times_stay_exact(tmp_path):
    (bike,) = read(tmp_path, "x,y,agent_type,timestamp_ms,track_id\n1,2,Bike,1600000000123.5,4")
    assert (bike.kind, bike.size) == (AgentKind.BICYCLE, (1.8, 0.7))
    assert bike.stamp.tolist() == [1_600_000_000_123_500_000]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a track file"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (LINES[0], "holds no rows"),
        (CLEAN.replace("timestamp_ms", "time"), "line 1: the header lacks timestamp_ms"),
        (CLEAN.replace("vx", "x"), "names x twice"),
        (CLEAN.replace("2.5", "nan"), "line 3: x is nan"),
        (CLEAN.replace("2.5", ""), "line 3: x is ''"),
        (CLEAN.replace("2.5", "2,5"), "line 3: 12 cells"),
        (CLEAN.replace("0.5", "90"), "line 2: psi_rad is 90"),
        (CLEAN.replace("car", "ufo"), "line 2: agent_type 'ufo'"),
        (CLEAN.replace("P1", ""), "line 4: track_id is empty"),
        (CLEAN + "7,3,300,car,3.5,-2.", "line 5: 6 cells"),
        (CLEAN + CLEAN, "line 5: a second header"),
        (CLEAN.replace(",", ";").replace("1.5", "1,5"), "a point in a file of decimal commas"),
        (CLEAN.replace("frame_id", "case_id"), "line 3: a second case_id"),
    ],
)
def test_a_bad_file_gets_its_line_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"tracks\.csv: .*{cause}"):
        read(tmp_path, text)
