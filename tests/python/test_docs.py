"""The manual's examples run and print what it shows, its links lead somewhere, and it has every setting."""

import re
import subprocess
import sys
import tomllib

import psycopg
import pytest
from tarn_command import tarn
from tarn_server import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SQL_AND_RESULT = re.compile(r"^```sql\n(.*?)^```\n(?:\n```result\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
LANGUAGES = {"sql", "sql parse-only", "sql duckdb", "result", "python", "sh", "toml", "text"}
CONFIGURATION = ROOT / "docs/configuration.md"
END_OF_EXAMPLE = "SELECT 1 AS end_of_example;\n"
END_OF_OUTPUT = re.compile(r"^ end_of_example\n.*?^\(1 row\)\n", re.DOTALL | re.MULTILINE)


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def lines(output):
    return [line.rstrip() for line in output.strip("\n").splitlines()]


def each_page(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


def check_sql_examples(page, folder, args):
    """Types the page's SQL into `tarn` with these arguments, in `folder`."""
    steps = SQL_AND_RESULT.findall(page.read_text())
    assert [shown for _, shown in steps if shown] == examples(page, "result"), "a result follows no SQL"
    script = "".join(sql + END_OF_EXAMPLE for sql, _ in steps)
    status, output, error = tarn(folder, *args, stdin=script.encode())
    assert status == 0, error
    for (sql, shown), printed in zip(steps, END_OF_OUTPUT.split(output)[:-1], strict=True):
        if shown:
            assert lines(printed) == lines(shown), sql


@each_page(page for page in PAGES if examples(page, "sql"))
def test_sql_examples_run_in_order_and_print_the_results_shown(page, tmp_path):
    check_sql_examples(page, tmp_path, ["sql"])


@each_page(page for page in PAGES if examples(page, "sql parse-only"))
def test_sql_examples_that_need_outside_services_parse(page, module_server):
    with module_server.connect() as db:
        # A failed transaction parses statements and runs none, so nothing that they name is contacted.
        db.execute("BEGIN")
        with pytest.raises(psycopg.errors.DivisionByZero):
            db.execute("SELECT 1 / 0")
        for example in examples(page, "sql parse-only"):
            with pytest.raises(psycopg.errors.InFailedSqlTransaction):
                db.execute(example)
            with pytest.raises(psycopg.errors.SyntaxError):
                db.execute(example + "NO STATEMENT")
        db.execute("ROLLBACK")


@each_page(PAGES)
def test_no_sql_example_escapes_these_tests(page):
    fences = re.findall(r"^ *```.*", page.read_text(), re.MULTILINE)
    assert set(fences[::2]) <= {f"```{language}" for language in LANGUAGES}
    assert set(fences[1::2]) <= {"```"}
    assert not [text for text in examples(page, "text") if re.search(r";$", text, re.MULTILINE)]


@each_page(page for page in PAGES if examples(page, "python"))
def test_python_examples_run(page, server):
    addresses = {
        "postgres://admin@127.0.0.1:5433/lake": server.pg_url,
        "grpc://127.0.0.1:50051": server.flight_url,
    }
    for example in examples(page, "python"):
        (default,) = (address for address in addresses if address in example)
        program = example.replace(default, addresses[default])
        ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr


@each_page(PAGES)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    links = re.findall(r"\]\(([^)#]*)\)", PAGES[0].read_text())
    assert set(PAGES[1:]) <= {ROOT / link for link in links}


def configuration_rows():
    """Each row of the configuration page's tables, as its cells by their headings."""
    for table in re.findall(r"^(?:\|.*\n)+", CONFIGURATION.read_text(), re.MULTILINE):
        headings, _, *rows = ([cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines())
        yield from (dict(zip(headings, row, strict=True)) for row in rows)


def documented(*headings):
    """The names in each cell of those columns."""
    cells = (row[heading] for row in configuration_rows() for heading in headings if row.get(heading))
    return [tuple(re.findall(r"`(.*?)`", cell)) for cell in cells]


def keys_of_the_file(folder, section=""):
    """Tarn lists a section's keys when it refuses one. A key that has none of its own is a setting."""
    (folder / "tarn.toml").write_text(f"{section}no_such_key = 1")
    _, _, error = tarn(folder, "sql", "--config", "tarn.toml")
    keys = re.findall(r"`(\w+)`", error.partition("unknown field `no_such_key`")[2])
    return [name for key in keys for name in keys_of_the_file(folder, f"{section}{key}.") or [section + key]]


def test_the_configuration_page_has_each_key_once(tmp_path):
    assert sorted(key for (key,) in documented("Key", "Section")) == sorted(keys_of_the_file(tmp_path))


def test_the_configuration_page_has_each_flag_once_with_its_variable(tmp_path):
    flags = set()
    for command in re.findall(r"^  (?!help)(\w+)  ", tarn(tmp_path, "--help")[1], re.MULTILINE):
        options = tarn(tmp_path, command, "-h")[1].partition("Options:")[2]
        for short, long, about in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)(.*)", options, re.MULTILINE):
            flags.add((long, *filter(None, [short]), *re.findall(r"\[env: (\w+)", about)))
    assert sorted(documented("Flag and variable")) == sorted(flags - {("--help", "-h")})


def test_the_configuration_page_has_each_variable_that_the_source_names():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.rs"))
    names = {name for cell in documented("Flag and variable", "Variable") for name in cell}
    assert {name for name in names if name.startswith("TARN_")} == set(re.findall(r'"(TARN_\w+)"', source))


def test_the_configuration_page_has_the_defaults_of_the_sample():
    """A Rust test holds the sample to Tarn's own defaults."""
    sample = tomllib.loads((ROOT / "conf/tarn.toml").read_text())
    for section in [key for key, value in sample.items() if isinstance(value, dict)]:
        sample |= {f"{section}.{key}": value for key, value in sample.pop(section).items()}
    defaults = {key: f"`{value}`".lower() for key, value in sample.items() if value != {}}
    shown = {row["Key"].strip("`"): row["Default"].lower() for row in configuration_rows() if "Key" in row}
    assert {key: shown[key] for key in defaults} == defaults
