"""A newcomer's first steps, in an empty folder. `tests/installations` runs this on each installation."""

import shlex
from contextlib import chdir

from console_browser import opened_console, running_chromium
from playwright.sync_api import expect
from tarn_server import ROOT, Server, tarn_binary
from test_docs import check_sql_examples, examples

TUTORIAL = ROOT / "docs/tutorial.md"


def test_the_tutorial_runs_and_the_console_shows_its_table(tmp_path):
    shell, serve = (shlex.split(command)[1:] for command in examples(TUTORIAL, "sh"))
    check_sql_examples(TUTORIAL, tmp_path, shell)

    assert serve[:-1] == ["serve", "--data-dir"]
    binary = tarn_binary().resolve()
    with chdir(tmp_path):
        server = Server(tmp_path / serve[-1], env={"TARN_STATE": None}, binary=binary)
    with server, running_chromium() as browser, opened_console(browser, server) as console:
        console.open("catalogs")
        console.page.get_by_role("link", name="public.orders").click()
        console.page.get_by_role("link", name="Snapshots").click()
        for tag in ("loaded", "good"):
            expect(console.row("Branches and tags", tag)).to_be_visible()
        expect(console.run("SELECT sum(amount) FROM orders").locator("tbody td").first).to_have_text("84.50")
