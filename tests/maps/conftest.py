import pytest
from tests.maps.town import town

from gela_cli.main import main


@pytest.fixture(scope="session")
def own_town(shared_folder):
    """The folder that `gela scene` and `gela data routes` make of the small map."""

    def fill(folder):
        (folder / "town.osm").write_text(town().text(), "utf-8")
        assert main(["scene", str(folder / "town.osm"), "--out", str(folder / "scene")]) == 0
        assert main(["data", "routes", str(folder / "scene"), "--routes", "20", "--instructions", "2"]) == 0

    return shared_folder("town", fill) / "scene"
