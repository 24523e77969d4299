"""What an endpoint takes from its request: the validated query, and the workspace."""

from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import HTTPConnection

from simlog.schemas.errors import UsageError
from simlog.schemas.userfiles import describe_invalid
from simlog.viewer.browse.workspace import Workspace

Count = Annotated[int, Field(ge=0, le=10**9)]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class NameQuery(Query):
    name: str


class RunQuery(Query):
    run: str


class FrameQuery(RunQuery):
    row: Count


QueryT = TypeVar("QueryT", bound=Query)


def parse_query(request: HTTPConnection, model: type[QueryT], **lists: list[str]) -> QueryT:
    """`lists` has the values of each parameter that may be repeated."""
    try:
        return model.model_validate({**request.query_params, **lists})
    except ValidationError as error:
        raise UsageError(describe_invalid(error), "Correct that in the address.") from None


def workspace_of(request: HTTPConnection) -> Workspace:
    workspace: Workspace = request.app.state.workspace
    return workspace
