"""Writing pictures as an H.264 video, which browsers play."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from gela_core.files import writing

# Each picture is a fragment that reaches the file when the next one comes, so a player needs no index at the end.
_GROWING = {"movflags": "frag_every_frame+empty_moov+default_base_moof", "flush_packets": "1"}


@contextmanager
def recording(path: Path, rate: int = 5, growing: bool = False) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that adds an RGB picture. All must have one size, with even sides.

    A `growing` video plays at any moment, even if its writer is killed.
    """
    # Opened here, because FFmpeg would read a name with a colon as a protocol.
    with (
        writing(path),
        path.open("wb", buffering=0 if growing else -1) as file,
        av.open(file, "w", "mp4", container_options=_GROWING if growing else {}) as container,
    ):
        tuning = {"tune": "zerolatency"} if growing else {}
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast"} | tuning)

        def add(picture: np.ndarray) -> None:
            if not stream.codec_context.is_open:
                stream.height, stream.width = picture.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))

        try:
            yield add
        finally:
            if stream.codec_context.is_open:
                container.mux(stream.encode())
