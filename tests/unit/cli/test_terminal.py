import click
import pytest
from click.testing import CliRunner

from trainwarden import terminal
from trainwarden.cli import main

ROWS = [("NAME", "STATE", "CAUSE"), ("[bold]a", "Failed", ":fire: " + "x" * 200), ("b", "", "\n")]


@pytest.fixture(autouse=True)
def colours_are_allowed(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)


def test_in_a_pipe_a_table_is_plain_and_whole_and_shows_markup_as_it_is(capsys):
    click.echo("\n".join(terminal.table(ROWS, indent=2)))

    assert capsys.readouterr().out.splitlines() == [
        "  NAME      STATE    CAUSE",
        "  [bold]a   Failed   :fire: " + "x" * 200,
        "  b                  \\n",
    ]


def test_on_a_screen_the_last_column_is_cut_and_a_state_is_coloured(monkeypatch):
    monkeypatch.setattr(terminal, "screen_width", lambda: 40)
    failed = click.style("Failed", fg="red")

    assert [*terminal.table(ROWS)][1] == f"[bold]a   {failed}   :fire: {'x' * 11}..."

    monkeypatch.setenv("NO_COLOR", "1")
    assert [*terminal.table(ROWS)][1] == f"[bold]a   Failed   :fire: {'x' * 11}..."


def test_wide_characters_stay_in_line():
    assert [*terminal.table([("訓練", "a"), ("job", "b")])] == ["訓練   a", "job    b"]


def test_no_rows_give_no_lines():
    assert [*terminal.table([])] == []


@pytest.mark.parametrize("name", main.commands)
def test_every_command_loads_and_shows_its_help(name):
    result = CliRunner().invoke(main, [name, "-h"], catch_exceptions=False)
    assert result.output.startswith(f"Usage: main {name} ")
