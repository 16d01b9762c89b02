from .commands.run import run as run
from .errors import JobFailed as JobFailed
from .runners.cluster_options import pipeline_options as pipeline_options

__all__: list[str]
