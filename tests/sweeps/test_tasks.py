"""Sweeps over environments and their keywords, and what they give for a report."""

import html
import re

import gymnasium
import mistune
import numpy as np
import pandas
import pytest

import rlcourse
from rlcourse import UsageError
from rlcourse.commands.cli import main
from tests.sweeps.wage import Wage

TINY = {"total_steps": 32, "num_envs": 2, "hidden_size": 4, "rollout_steps": 8}
QUICK = TINY | {"on": "inline", "progress": False}
AWKWARD = r"[a](b) *c* _d_ `e` <f> g|h $i$ &amp; ~~j~~ 5% #k {l} m^n \o"


@pytest.fixture
def ids():
    """Registered here, so a worker knows them only if it is told."""
    gymnasium.register("Low-v0", Wage)
    gymnasium.register("High-v0", Wage, kwargs={"bonus": 100})
    yield
    del gymnasium.registry["Low-v0"], gymnasium.registry["High-v0"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    vary = {"env_kwargs.pay": np.array([1, 12345]), "gamma": [0.5, 0.9]}
    out = tmp_path_factory.mktemp("sweep")
    return rlcourse.sweep("a2c", Wage, vary=vary, seeds=3, out=out, **QUICK)


@pytest.mark.slow
@pytest.mark.usefixtures("ids")
def test_the_command_varies_tasks_on_workers_and_goes_on_with_more(tmp_path, capsys):
    words = f"sweep a2c --seeds 1 --jobs 1 --out {tmp_path} --set".split()
    words += [*(f"{key}={value}" for key, value in TINY.items()), "--vary", "env=Low-v0,High-v0"]
    assert main([*words, "env_kwargs.pay=2,3"]) == 0
    assert "Going on here" not in capsys.readouterr().err
    assert main([*words, "env_kwargs.pay=[3,[2,2]]", "--table", "markdown"]) == 0
    printed = capsys.readouterr()
    assert "Runs to train: 2. Finished before: 2." in printed.err
    assert (
        printed.out.splitlines()[4]
        == "| High-v0 pay=3 | a2c | 1 | 103 | too few runs | 103 | 103 |"
    )
    table = pandas.read_csv(tmp_path / "results.csv")
    assert table[["env", "env_kwargs.pay", "score"]].to_numpy().tolist() == [
        ["Low-v0", "3", 3],
        ["Low-v0", "[2, 2]", 4],
        ["High-v0", "3", 103],
        ["High-v0", "[2, 2]", 104],
        ["High-v0", "2", 102],
        ["Low-v0", "2", 2],
    ]


def test_tasks_are_never_ranked_together(result):
    assert list(result.tasks) == ["Wage pay=1", "Wage pay=12345"]
    assert result.scores["a2c env_kwargs.pay=1 gamma=0.9"] == [1, 1, 1]
    with pytest.raises(UsageError, match=r"tasks\['Wage pay=1'\]\.best"):
        result.best()
    assert result.tasks["Wage pay=1"].best().env_kwargs == {"pay": 1}
    low, high = result.tasks.values()
    for figure in (result.plot(), low.plot(high)):
        assert [axes.get_title() for axes in figure.axes[::2]] == list(result.tasks)
        assert figure.axes[1].get_xlim()[1] < 2 < figure.axes[3].get_xlim()[0]


def test_dicts_of_keywords_join_the_shared_ones_and_never_leave_the_folder(tmp_path):
    remarks = ["../../a b", "../../a/b", "c" * 400]
    vary = {"env_kwargs": [{"pay": 5}, {}, *({"remark": text} for text in remarks)]}
    given = {"vary": vary, "seeds": 1, "out": tmp_path / "a/b"} | QUICK
    found = rlcourse.sweep("a2c", Wage, env_kwargs={"bonus": 10}, **given)
    assert list(found.scores.values()) == [[15], [11], [11], [11], [11]]
    assert len(list(tmp_path.glob("a/b/**/score.json"))) == 5
    with pytest.raises(UsageError, match="another run, with env_kwargs"):
        rlcourse.sweep("a2c", Wage, env_kwargs={"bonus": 20}, **given)


def test_functions_are_told_apart_by_the_names_that_they_are_given(tmp_path):
    makers = {"low": lambda: Wage(1), "high": lambda: Wage(7)}
    given = {"seeds": 1, "out": tmp_path} | QUICK
    with pytest.raises(UsageError, match="name them"):
        rlcourse.sweep("a2c", vary={"env": makers.values()}, **given)
    found = rlcourse.sweep("a2c", vary={"env": makers}, **given)
    assert found.scores == {"a2c env=low": [1], "a2c env=high": [7]}
    rlcourse.sweep("a2c", vary={"env": {"low": makers["low"]}}, **given)
    assert pandas.read_csv(tmp_path / "results.csv")["env"].tolist() == ["low", "high"]


def test_the_dataframe_holds_numbers(result):
    table = result.to_dataframe().set_index(["env_kwargs.pay", "gamma"])
    assert len(table) == 4
    figures = ["runs", "failed", "iqm", "iqm_low", "iqm_high", "lowest", "highest"]
    assert table.loc[(12345, 0.5), figures].tolist() == [3, 0, *[12345] * 5]


def test_a_label_stays_text_in_markdown_and_latex(result):
    page = mistune.create_markdown(escape=False, plugins=["table", "strikethrough", "math"])(
        result.to_markdown([AWKWARD, "two\nlines"])
    )
    cells = re.findall("<td>(.*)</td>", page)
    assert cells[1] == html.escape(AWKWARD) and cells[8] == r"two\nlines"
    assert cells[14:21] == [
        "Wage pay=12345",
        cells[1],
        "3",
        "12345",
        "12345 to 12345",
        *["12345"] * 2,
    ]
    lines = result.to_latex({"Wage pay=1": AWKWARD, "IQM": "Score"}).splitlines()
    assert lines[2] == r"task & variant & runs & Score & 95\% interval & lowest & highest \\"
    assert lines[4].startswith(
        r"{[}a](b) {*}c{*} \_d\_ `e` \textless{}f\textgreater{} g\textbar{}h \$i\$ \&amp; "
        r"\textasciitilde{}\textasciitilde{}j\textasciitilde{}\textasciitilde{} 5\% \#k \{l\} "
        r"m\textasciicircum{}n \textbackslash{}o & a2c gamma=0.5 & 3 & 1 & 1 to 1"
    )


def test_the_figure_takes_labels_and_a_size(result):
    labels = {"a2c gamma=0.5": r"$\short$", "Wage pay=1": "Poor", "final score": "Pay"}
    figure = result.plot(labels=labels, size=(6, 4))
    assert figure.png()[16:24] == (600).to_bytes(4) + (400).to_bytes(4)
    during, final = figure.axes[:2]
    assert [text.get_text() for text in final.get_yticklabels()] == [r"$\short$", "a2c gamma=0.9"]
    assert (during.get_title(), final.get_xlabel()) == ("Poor", "Pay")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": {"a2c": "A"}}, "not among .*gamma=0.5"),
        ({"labels": ["A"]}, "one for each"),
        ({"labels": "AB"}, "one for each"),
        ({"size": 5}, "a width and a height"),
        ({"size": (800, 600)}, "in inches"),
    ],
)
def test_bad_labels_and_sizes_are_refused(options, cause, result):
    with pytest.raises(UsageError, match=cause):
        result.plot(**options)
