# One image for the service, the Dask scheduler and the workers. Build from the repository's root.
FROM python:3.14-slim-trixie

RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/microlake UV_NO_CACHE=1 PATH=/opt/microlake/bin:$PATH

WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --all-extras --no-install-project
COPY . .
RUN uv sync --locked --no-dev --all-extras --no-editable

RUN useradd --create-home microlake && install -d -o microlake /workspace /reports
USER microlake
ENV MICROLAKE_HOME=/workspace
WORKDIR /reports
CMD ["microlake", "--help"]
