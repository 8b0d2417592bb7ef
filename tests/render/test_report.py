import base64
from html.parser import HTMLParser

from diffusion_planner.render.figures import line_chart
from diffusion_planner.render.report import Gallery, Table, Text, Videos, write_report

MARKUP = '"><script>柏 & {{ 1 + 1 }}</script>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if text.strip():
            self.texts.append(text)


def test_users_text_stays_text_and_pictures_are_embedded(tmp_path):
    chart = line_chart({"a": ([1, 2], [3, 4])}, "x", "y")
    sections = [
        Text(MARKUP),
        Table(MARKUP, [MARKUP], [[MARKUP]]),
        Gallery(MARKUP, [(MARKUP, chart)]),
    ]
    write_report(tmp_path / "report.html", MARKUP, sections)
    page = Page(tmp_path / "report.html")
    assert page.texts.count(MARKUP) == 8 and "script" not in dict(page.tags)
    (image,) = (found for _, found in page.tags if {"src", "href"} & set(found))
    assert image["alt"] == MARKUP
    assert base64.b64decode(image["src"].removeprefix("data:image/png;base64,"))[:4] == b"\x89PNG"


def test_videos_are_embedded_and_allowed_to_play(tmp_path):
    (tmp_path / "a.webm").write_bytes(b"frames")
    write_report(tmp_path / "page.html", "", [Videos(MARKUP, [(MARKUP, tmp_path / "a.webm")])])
    page = Page(tmp_path / "page.html")
    tags = dict(page.tags)
    assert page.texts.count(MARKUP) == 2 and "script" not in tags
    assert tags["video"]["src"] == "data:video/webm;base64,ZnJhbWVz"
    assert "default-src 'none'; img-src data:; media-src data:;" in tags["meta"]["content"]


def test_numbers_are_rounded_and_aligned(tmp_path):
    rows = [["a", 1.23456, 12345, "12%"], [True, 0.00004, None, "1.5 m"]]
    write_report(tmp_path / "report.html", "title", [Table("table", list("wxyz"), rows)])
    page = Page(tmp_path / "report.html")
    assert page.texts[-8:] == [
        "a",
        "1.235",
        "12,345",
        "12%",
        "True",
        "4e-05",
        "\N{EN DASH}",
        "1.5 m",
    ]
    assert [found["class"] for tag, found in page.tags if tag == "th"] == ["words", *["number"] * 3]
