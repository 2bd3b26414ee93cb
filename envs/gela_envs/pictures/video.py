"""Writing pictures as an H.264 video, which browsers play."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np


@contextmanager
def recording(path: Path, rate: int = 5) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that adds an RGB picture. All must have one size, with even sides."""
    # Opened here, because FFmpeg would read a name with a colon as a protocol.
    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast"})

        def add(picture: np.ndarray) -> None:
            if not stream.codec_context.is_open:
                stream.height, stream.width = picture.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))

        try:
            yield add
        finally:
            if stream.codec_context.is_open:
                container.mux(stream.encode())
