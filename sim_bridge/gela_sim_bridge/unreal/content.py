"""What tells one build of a scene from another."""

from pathlib import Path

from gela_core.cache import digest
from gela_core.identity.digests import named_digests


def scene_digest(script: Path) -> str:
    """Returns a digest of a scene's start script and its packed content. Unreal writes its logs among the rest."""
    return digest(named_digests([script, *sorted(script.parent.glob("*/Content/Paks/*"))]))
