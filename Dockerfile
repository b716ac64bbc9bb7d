# redrive and its bundled services. docs/how-to/deploying.md says how to add your own app.
FROM python:3.13-slim AS build
ARG EXTRAS=kafka,rabbitmq,services
WORKDIR /source
COPY pyproject.toml README.md LICENSE .ci/constraints.txt ./
COPY src src
RUN python -m venv /opt/redrive \
    && /opt/redrive/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:3.13-slim
COPY --from=build /opt/redrive /opt/redrive
ENV PATH="/opt/redrive/bin:${PATH}" PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp redrive
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /app
ENTRYPOINT ["redrive"]
CMD ["--help"]
