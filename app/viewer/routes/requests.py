"""Serving a plain function, whose signature declares the query that it takes."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from simlog.schemas.errors import UsageError
from simlog.schemas.userfiles import describe_invalid
from simlog.viewer.routes.responses import respond

Count = Annotated[int, Field(ge=0, le=10**9)]


class Query(BaseModel):
    """A subclass holds parameters that several routes share. They take it as `query`."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


def route(path: str, function: Callable[..., object], method: str = "GET") -> Route:
    """`function` gets the workspace and then the validated query, in Starlette's thread pool."""
    _, *parameters = inspect.signature(function).parameters.values()
    fields: dict[str, Any] = {
        p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
    }
    shared, _ = fields.pop("query", (Query, None))
    model = create_model("Query", __base__=shared, **fields)
    repeatable = [p.name for p in parameters if p.annotation == list[str]]

    def endpoint(request: Request) -> Response:
        lists = {name: request.query_params.getlist(name) for name in repeatable}
        try:
            query = model.model_validate({**request.query_params, **lists})
        except ValidationError as error:
            raise UsageError(describe_invalid(error), "Correct that in the address.") from None
        arguments = {p.name: getattr(query, p.name, query) for p in parameters}
        return respond(function(request.app.state.workspace, **arguments))

    return Route(path, endpoint, methods=[method])
