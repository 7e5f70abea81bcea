import re
from html.parser import HTMLParser

import jinja2
import matplotlib
import pytest

from synthvote.analysis.charts import line_chart

LINES = {"=Green $x^$": ([0.01, 0.5, 0.9], [3, 2, 1]), "<b>": ([0.2], [5])}


class Markup(HTMLParser):
    def __init__(self, *charts):
        super().__init__()
        self.tags, self.texts = [], []
        environment = jinja2.Environment(loader=jinja2.PackageLoader("synthvote.analysis"), autoescape=True)
        self.feed(str(environment.get_template("parts.jinja").module.charts(charts)))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def values(self, key):
        return [attributes[key] for _, attributes in self.tags if key in attributes]


@pytest.mark.parametrize("in_log_odds", [False, True])
def test_names_stay_plain_text(in_log_odds):
    page = Markup(line_chart('"><b>$y^$', "<i>$z^$", LINES, in_log_odds))
    assert {'"><b>$y^$', "<i>$z^$", "● =Green $x^$", "● <b>", "0"} <= set(page.texts)
    assert ("0.97" in page.texts) == in_log_odds
    assert not {"b", "i", "style"} & set(dict(page.tags))
    assert page.values("aria-label") == ['"><b>$y^$, against <i>$z^$']


def test_charts_share_no_id_and_link_only_to_their_own():
    page = Markup(line_chart("one", "x", LINES), line_chart("two", "x", LINES))
    ids = page.values("id")
    assert len(ids) == len(set(ids)) and set(page.values("href")) <= {f"#{name}" for name in ids}


def test_a_chart_takes_its_size_and_colours_from_the_page():
    page = Markup(line_chart("one", "x", LINES))
    assert "width" not in dict(page.tags)["svg"] and "viewbox" in dict(page.tags)["svg"]
    assert not re.search("#|DejaVu", " ".join(page.values("style")))


def test_a_chart_is_the_same_every_time_whatever_the_users_style():
    first = line_chart("one", "x", LINES)
    with matplotlib.rc_context({"axes.grid": True, "text.usetex": True}):
        assert line_chart("one", "x", LINES) == first
