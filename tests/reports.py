import json


def content(path):
    """The data that a report's page is drawn from."""
    return json.loads(path.read_text().partition('id="data">')[2].partition("</script>")[0])
