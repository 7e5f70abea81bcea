"""The routes of `synthvote serve`."""

import asyncio
import mimetypes
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, File, HTTPException, Query, UploadFile
from fastapi.responses import FileResponse, HTMLResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.formparsers import MultiPartParser

from folds.images.decode import count_pixels
from synthvote import __version__
from synthvote.analysis.page import render
from synthvote.analysis.pictures import Pictures
from synthvote.export.card import Card, make_card
from synthvote.inference.engine import Engine
from synthvote.run_folder import RunFolder
from synthvote.web import guard
from synthvote.web.scoring import Answer, Kind, Scorer, UnderCondition, UnreadableUpload

STATIC = Path(__file__).with_name("static")
# Windows takes these from its registry, which may call a script plain text. Browsers then refuse to run it.
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}
# Degrading an image takes about 40 bytes a pixel.
MOST_PIXELS = 64_000_000
Upload = Annotated[UploadFile, File(description="The image. It is scored in memory, and not kept.")]
REFUSALS = {
    401: "The server has a token, and `Authorization: Bearer TOKEN` is missing or wrong.",
    403: "The request came from another site, or under another host name.",
    408: "The upload stalled.",
    413: "The upload is too large, in bytes or in pixels.",
    422: "There is no `file`, or it is not a readable image.",
    503: "The queue is full; try again after `Retry-After` seconds.",
}


def create_app(run: RunFolder, engine: Engine, token: str | None) -> FastAPI:
    """The card and the report are made now, so that they stay those of the loaded vote if the run trains on."""
    scorer = Scorer(engine)
    tuned = engine.tuned.without_guests()
    card = make_card(tuned.record, tuned.score)
    report = None if tuned.record.bundle else render(run, tuned, Pictures(run, tuned.record))
    for suffix, media_type in MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    MultiPartParser.spool_max_size = guard.MOST_UPLOAD_BYTES  # or a large upload would pass through the disk
    app = FastAPI(title="synthvote", version=__version__, docs_url=None, redoc_url=None)  # theirs load from a CDN
    app.add_middleware(guard.Guard, token=token)
    app.mount("/static", StaticFiles(directory=STATIC))

    refusals: dict[int | str, dict[str, str]] = {status: {"description": text} for status, text in REFUSALS.items()}

    async def scored(kind: Kind, file: UploadFile) -> Any:
        content = await file.read()
        await file.close()  # or a waiting upload would be held twice
        if count_pixels(content) > MOST_PIXELS:
            raise HTTPException(413, f"the image is larger than the limit of {MOST_PIXELS:,} pixels")
        try:
            return await asyncio.wrap_future(scorer.submit(kind, content))
        except UnreadableUpload as error:
            raise HTTPException(422, f"cannot read {error}") from None

    @app.post("/api/predict", responses=refusals, response_model_exclude_none=True)
    async def predict(
        file: Upload,
        explain: Annotated[bool, Query(description="Add members and stability; five times the work.")] = False,
    ) -> Answer:
        """Score one image, as `synthvote infer` does with the run's own members."""
        return await scored("explained" if explain else "plain", file)

    @app.post("/api/robustness", responses=refusals, response_model_exclude_none=True)
    async def robustness(file: Upload) -> list[UnderCondition]:
        """Score one image under every condition."""
        return await scored("conditions", file)

    @app.get("/api/model")
    async def model() -> Card:
        """What the vote was trained on, and its measured error rates."""
        return card

    @app.get("/report", include_in_schema=False)
    async def report_page() -> Response:
        if report is None:
            raise HTTPException(404, "a bundle has no report, since that shows training images")
        return HTMLResponse(report)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return FileResponse(STATIC / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return FileResponse(STATIC / "docs.html")

    return app
