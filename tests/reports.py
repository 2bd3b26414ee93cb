import json


def content(path):
    """The data that a report's page is drawn from."""
    return json.loads(path.read_text().partition('id="data">')[2].partition("</script>")[0])


def report(out, *arguments):
    """Run `gela report`, also from a fixture that outlives a test, and return the page's path."""
    from gela_cli.main import main

    assert main(["report", *map(str, arguments), "--out", str(out)]) == 0
    return out


def walks(*routes, first=0):
    """A result file's records for a toy building, whose viewpoints are letters."""
    return [{"instr_id": f"{number}_0", "trajectory": list(nodes)} for number, nodes in enumerate(routes, first)]


def score_rows(page, card="#scores"):
    """The lines of each cell of a table, by its row's name and its column's heading."""
    headings, *rows = (
        [cell.splitlines() for cell in row.locator("th, td").all_inner_texts()]
        for row in page.locator(f"{card} tr").all()
    )
    return {row[0][0]: {name[0]: cell for name, cell in zip(headings[1:], row[1:], strict=True)} for row in rows}
