"""One scene's process, from its start to the end of its whole process group."""

import ctypes.util
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from gela_core.errors import SimulatorFault
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.airsim.frames import Link
from gela_sim_bridge.airsim.settings import benchmark_settings
from gela_sim_bridge.simulator import SimulatorOptions

VEHICLES = 2  # agents that share a process, as in the paper

# The group kills itself when its standard input closes, which happens however its owner ends, SIGKILL included.
_LIFELINE = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec bash "$@" </dev/null 3<&-'
_PING_DEADLINE_S = 5.0
_CAUSES = {
    r"root privileges|as root": "Unreal refuses to run as root. Run as an ordinary user (in Docker, pass --user).",
    r"vulkan.*(fail|error|cannot|could not|not found|incompatible)|(fail|cannot|could not|compatible).*vulkan": (
        "It found no Vulkan driver. Install your GPU's and libvulkan1, and check with `vulkaninfo` "
        "(in Docker, set NVIDIA_DRIVER_CAPABILITIES=all)."
    ),
    r"address already in use|bind: ": "Another program took its port. Try again, or stop that program.",
    r"permission denied": "A file is not executable. Run `chmod -R +x` on the scene's Binaries folder.",
}


class SceneProcess:
    def __init__(self, scene: int, script: Path, gpu: int, options: SimulatorOptions, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self.scene, port = scene, _free_port()
        folder = Path(tempfile.mkdtemp(prefix=f"scene-{scene}-", dir=logs)).absolute()
        settings, self.log = folder / "settings.json", folder / "output.log"
        content = benchmark_settings(port, VEHICLES, options.rgb_size, options.depth_size)
        settings.write_text(json.dumps(content, indent=2))
        # AirSim 1.6 and 1.7 take all that follows the first "-settings" as the path, so 1.8's spelling cannot be added.
        # 1.8 ignores this one, and finds the file in the folder that it is started from.
        flags = ["-RenderOffscreen", "-NoSound", "-NoVSync", f"-GraphicsAdapter={gpu}"]
        command = ["bash", "-c", _LIFELINE, "-", str(script.absolute()), *flags, "--settings", str(settings)]
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=folder, start_new_session=True
            )
        try:
            self.link = self._connect(port, options)
        except BaseException:
            self._kill()
            raise

    def stop(self) -> None:
        self.link.client.close()
        self._kill()

    def _connect(self, port: int, options: SimulatorOptions) -> Link:
        deadline = time.monotonic() + options.start_deadline_s
        while (code := self._process.poll()) is None and time.monotonic() < deadline:
            with suppress(SimulatorFault):
                # A loading scene can accept a connection and answer much later, so ask again and again.
                AirSimClient("127.0.0.1", port, max(min(deadline - time.monotonic(), _PING_DEADLINE_S), 0.01)).close()
                return Link("127.0.0.1", port, options)
            time.sleep(0.1)
        ending = f"did not answer within {options.start_deadline_s:g} s" if code is None else f"exited with code {code}"
        raise SimulatorFault(f"Scene {self.scene} {ending}. {self._diagnosis(code is None)} Its log is {self.log}.")

    def _diagnosis(self, alive: bool) -> str:
        lines = self.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-200:]
        for pattern, advice in _CAUSES.items():
            if any(re.search(pattern, line, re.IGNORECASE) for line in lines):
                return advice
        last = f"Its last words were {lines[-1][:200]!r}." if lines else "It printed nothing."
        if alive:
            return f"{last} If it is only slow, raise start_deadline_s."
        loader = "" if ctypes.util.find_library("vulkan") else " Unreal needs libvulkan1, which is not installed."
        return f"{last}{loader} Run its AirVLN.sh by hand to see more."

    def _kill(self) -> None:
        with suppress(ProcessLookupError):  # the lifeline keeps the group, and so its number, ours until now
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate(timeout=60)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
