# A worker image with the core already compiled. From the repository's root:
#   docker build --platform linux/amd64 -f configs/Dockerfile -t IMAGE .
# Use linux/arm64 for Arm workers.
# Both versions must be those of the machine that launches the job.
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.79.0
FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION}

COPY setup.py pyproject.toml MANIFEST.in README.md /source/
COPY transforms /source/transforms
COPY beam_pipelines /source/beam_pipelines
RUN pip install --no-cache-dir "/source[aws,web]" && rm -rf /source
