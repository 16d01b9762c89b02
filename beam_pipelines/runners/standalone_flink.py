"""The commands that start Flink's servers from its jars alone, since PyPI has those but not Flink's scripts."""

import importlib.util
import os
import shutil
from pathlib import Path
from typing import NamedTuple, Self

from transforms.errors import ConfigError

Settings = dict[str, object]

_OPENED = "java.lang java.lang.invoke java.net java.io java.nio java.text java.time java.util java.util.concurrent"
_OPENED += " java.util.concurrent.atomic java.util.concurrent.locks sun.nio.ch"
JAVA_FLAGS = [
    "-XX:-UsePerfData",  # it would write to a folder in /tmp that others may own
    "-Djava.net.preferIPv4Stack=true",
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED.split()),
]
_LOGGING = """rootLogger.level = INFO
rootLogger.appenderRef.console.ref = console
appender.console.name = console
appender.console.type = CONSOLE
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss} %p %c{1} %m%n
"""


class Installation(NamedTuple):
    java: str
    jars: str

    @classmethod
    def find(cls) -> Self:
        java = shutil.which("java", path=f"{os.environ['JAVA_HOME']}/bin") if "JAVA_HOME" in os.environ else None
        if not (java := java or shutil.which("java")):
            raise ConfigError("Flink needs Java 17. Put java on the PATH, or set JAVA_HOME.")
        package = importlib.util.find_spec("pyflink")
        homes = [os.environ["FLINK_HOME"]] if "FLINK_HOME" in os.environ else []
        for home in homes or (package and package.submodule_search_locations) or ():
            if (found := cls(java, f"{home}/lib")).version:
                return found
        where = f"FLINK_HOME is {homes[0]}, which has no lib/flink-dist-*.jar" if homes else "Flink is not installed"
        raise ConfigError(f'{where}. Install it with pip install ".[slurm]", or name its folder in FLINK_HOME.')

    @property
    def version(self) -> str:
        """Gives the first two numbers, or nothing if the jars are missing."""
        jar = next(Path(self.jars).glob("flink-dist-*.jar"), None)
        return ".".join(jar.name.removeprefix("flink-dist-").split(".")[:2]) if jar else ""

    def job_manager(self, home: Path, settings: Settings) -> list[str]:
        return self._command(home, "entrypoint.StandaloneSessionClusterEntrypoint", 2048, settings)

    def task_manager(self, home: Path, slots: int, settings: Settings) -> list[str]:
        """Needs little memory, since the rows go to the disk, and only receipts pass through Flink."""
        heap, network = 512 + 64 * slots, 64 + 64 * slots
        megabytes = {"framework.heap.size": 128, "task.heap.size": heap, "managed.size": 128 * slots}
        megabytes |= {"framework.off-heap.size": 128, "task.off-heap.size": 256, "jvm-metaspace.size": 512}
        megabytes |= {"network.min": network, "network.max": network, "jvm-overhead.min": 192, "jvm-overhead.max": 192}
        sizes: dict[str, object] = {f"taskmanager.memory.{name}": f"{size}m" for name, size in megabytes.items()}
        sizes |= {"taskmanager.cpu.cores": slots, "taskmanager.numberOfTaskSlots": slots}
        return self._command(home, "taskexecutor.TaskManagerRunner", 128 + heap, {**sizes, **settings}, network + 384)

    def _command(self, home: Path, main_class: str, heap: int, settings: Settings, off_heap: int = 0) -> list[str]:
        (home / "tmp").mkdir(parents=True)
        (home / "config.yaml").write_text("".join(f"{name}: {value}\n" for name, value in settings.items()))
        (home / "log4j.properties").write_text(_LOGGING)
        return [
            self.java,
            *JAVA_FLAGS,
            f"-Xmx{heap}m",
            f"-XX:MaxDirectMemorySize={off_heap or heap}m",
            f"-Djava.io.tmpdir={home}/tmp",
            f"-Dlog4j.configurationFile={home}/log4j.properties",
            *("-cp", f"{self.jars}/*"),
            f"org.apache.flink.runtime.{main_class}",
            *("--configDir", str(home)),
        ]
