"""A ``Predictor`` behind HTTP, on FastAPI."""

import asyncio
import hmac
import signal
import socket
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr
from pydantic_core import to_json

from lightning_gnn.errors import GraphWarning, InputError
from lightning_gnn.serving.listening import is_loopback
from lightning_gnn.serving.predictor import Predictor

MAX_BODY_BYTES = 10_000_000
MAX_IDS = 10_000
MAX_RESULT_ROWS = 100_000
# How long requests that have begun may take once the server is told to end.
GRACE_SECONDS = 20

Id = StrictStr | StrictInt
Records = list[dict[str, Any]]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS)]


class NewRows(BaseModel):
    """Records with the columns of the training data, or such lists by node type and relation."""

    model_config = ConfigDict(extra="forbid")
    nodes: Records | dict[str, Records] | None = None
    edges: Records | dict[str, Records] | None = None


class Predict(NewRows):
    ids: Ids
    type: str | None = None
    time: str | StrictInt | float | None = None
    embeddings: bool = False
    logits: bool = False


class Embed(NewRows):
    ids: Ids
    type: str | None = None
    time: str | StrictInt | float | None = None
    projected: bool = False


class Score(NewRows):
    pairs: Annotated[
        list[tuple[Id, Id]] | list[tuple[Id, Id, Id]] | Records, Field(max_length=MAX_IDS)
    ]


class Recommend(NewRows):
    ids: Ids
    k: Annotated[int, Field(ge=1)] = 10
    type: str | None = None


class Guard:
    """Refuses a request for its host, its key or its size, before its body is parsed."""

    def __init__(self, app: Any, api_key: str | None) -> None:
        self.app, self.api_key = app, api_key

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(Request(scope))):
            return await JSONResponse({"detail": refusal[1]}, refusal[0])(scope, receive, send)
        received = 0

        async def counting() -> Any:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        await self.app(scope, counting, send)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers = request.headers
        if self.api_key is None:
            # Otherwise any web page could reach this port, under a name that it points here.
            if not is_loopback(request.url.hostname or ""):
                return 403, "Without an API key this server answers only as localhost."
        elif request.method == "POST":
            given = headers.get("x-api-key") or headers.get("authorization", "").partition(" ")[2]
            if not hmac.compare_digest(given.encode(), self.api_key.encode()):
                return 401, "The API key is missing or wrong. Send Authorization: Bearer KEY."
        if (
            request.method == "POST"
            and "json" not in headers.get("content-type", "").partition(";")[0]
        ):
            return 415, "The body must be JSON. Send Content-Type: application/json."
        return (413, _TOO_LARGE) if int(headers.get("content-length", 0)) > MAX_BODY_BYTES else None


_TOO_LARGE = f"The body is larger than the limit of {MAX_BODY_BYTES:,} bytes. Send it in parts."


def make_app(predictor: Predictor, api_key: str | None) -> FastAPI:
    """The application. One thread computes, so that the health route answers meanwhile."""
    app = FastAPI(title="lightning-gnn", version=version("lightning-gnn"), redoc_url=None)
    app.add_middleware(Guard, api_key=api_key)
    worker = ThreadPoolExecutor(1, "lightning-gnn-predictor")
    # Guard checks the key. This only lets the OpenAPI page ask for it.
    keyed = [Depends(HTTPBearer(auto_error=False))] if api_key else []

    async def answer(method: Callable[..., Any], body: BaseModel) -> Response:
        def compute() -> bytes:
            with warnings.catch_warnings(record=True, action="ignore") as caught:
                warnings.simplefilter("always", GraphWarning)
                table = method(**vars(body))
            contents = predictor.describe() if table is None else {"predictions": table.to_pylist()}
            return to_json(contents | {"warnings": [str(warning.message) for warning in caught]})

        content = await asyncio.get_running_loop().run_in_executor(worker, compute)
        return Response(content, media_type="application/json")

    @app.exception_handler(InputError)
    async def refuse(request: Request, error: InputError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(UnicodeEncodeError)
    async def refuse_text(request: Request, error: UnicodeEncodeError) -> Response:
        return JSONResponse({"detail": f"The text {error.object[:80]!a} is no valid Unicode."}, 422)

    @app.exception_handler(RequestValidationError)
    async def refuse_form(request: Request, error: RequestValidationError) -> Response:
        """Without the input, which may be large or no valid JSON."""
        causes = (f"{'.'.join(map(str, e['loc']))[:200]}: {e['msg']}" for e in error.errors()[:3])
        return JSONResponse({"detail": "; ".join(causes).encode(errors="replace").decode()}, 422)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Whether the model is loaded and the server is up."""
        return {"status": "ok"}

    @app.post("/predict", dependencies=keyed)
    async def predict(body: Predict) -> Response:
        """The predictions for some ids. `nodes` and `edges` are added for this request only."""
        return await answer(predictor.predict, body)

    @app.post("/embed", dependencies=keyed)
    async def embed(body: Embed) -> Response:
        """The embeddings of some nodes or graphs."""
        return await answer(predictor.embed, body)

    @app.post("/score", dependencies=keyed)
    async def score(body: Score) -> Response:
        """The scores of pairs of nodes."""
        return await answer(predictor.score, body)

    @app.post("/recommend", dependencies=keyed)
    async def recommend(body: Recommend) -> Response:
        """Each source's `k` best new links."""
        if len(body.ids) * body.k > MAX_RESULT_ROWS:
            raise InputError(
                f"ids times k is above the limit of {MAX_RESULT_ROWS:,}. Ask for less."
            )
        return await answer(predictor.recommend, body)

    @app.post("/update", dependencies=keyed)
    async def update(body: NewRows) -> Response:
        """Add nodes and edges until the server ends. If a row is refused, none is added."""
        return await answer(predictor.update, body)

    return app


def serve(predictor: Predictor, listener: socket.socket, api_key: str | None) -> None:
    """Answer requests until SIGTERM or Ctrl-C, and finish those that have begun."""
    app = make_app(predictor, api_key)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=GRACE_SECONDS)
    server = uvicorn.Server(config)
    for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn passes them on once it has ended
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    listener.listen()
    host, port = listener.getsockname()[:2]
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    print(f"Serving {predictor} at {address}; the routes are at {address}/docs", flush=True)
    server.run([listener])
