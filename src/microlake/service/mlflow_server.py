"""The workspace's MLflow UI, behind the same password as Prefect's."""

import base64
import hmac
from contextlib import AbstractContextManager
from typing import Any

from microlake.models import registry
from microlake.service import processes
from microlake.service.prefect_server import get_credentials


def start_mlflow_server(
    address: processes.Address,
) -> AbstractContextManager[processes.ChildProcess]:
    env = {
        "_MLFLOW_SERVER_FILE_STORE": registry.get_tracking_uri(),
        "_MLFLOW_SERVER_REGISTRY_STORE": registry.get_tracking_uri(),
        "_MLFLOW_SERVER_ARTIFACT_ROOT": registry.get_artifact_root() or "",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    if address.host != processes.LOOPBACK:
        # The host names are then unknown. The password prevents DNS rebinding.
        env |= {"MLFLOW_SERVER_DISABLE_SECURITY_MIDDLEWARE": "true"}
    return processes.start_child("MLflow server", __name__, env, *address)


def _create_app() -> Any:
    from mlflow.server.fastapi_app import create_fastapi_app
    from starlette.datastructures import Headers
    from starlette.responses import PlainTextResponse
    from starlette.types import Receive, Scope, Send

    registry.create_client()
    mlflow, expected = (
        create_fastapi_app(),
        b"Basic " + base64.b64encode(get_credentials().encode()),
    )

    async def serve_authenticated(scope: Scope, receive: Receive, send: Send) -> None:
        app: Any = mlflow
        if scope["type"] != "lifespan" and scope["path"] != "/health":
            headers = Headers(scope=scope)
            origin = headers.get("origin")
            # A browser sends a remembered password along with any page's request.
            if origin and origin.partition("://")[2] != headers.get("host"):
                app = PlainTextResponse("Other sites may not call this server.", 403)
            elif not hmac.compare_digest(headers.get("authorization", "").encode(), expected):
                challenge = {"WWW-Authenticate": 'Basic realm="microlake"'}
                app = PlainTextResponse(
                    "Log in as microlake, with the workspace's password.", 401, challenge
                )
        await app(scope, receive, send)

    return serve_authenticated


if __name__ == "__main__":
    processes.serve_app(_create_app)
