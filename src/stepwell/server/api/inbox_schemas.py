"""The bodies of the routes that a person's inbox is made of."""

from pydantic import BaseModel, Field

from stepwell.runtime.queries.circumstances import EditStatus


class Me(BaseModel):
    id: str = Field(description="The `by` of this principal's decisions.")
    is_operator: bool = Field(description="Whether it has the server's token.")


class Count(BaseModel):
    name: str
    count: int


class Totals(BaseModel):
    total: int = Field(description="The open items that this principal may read, and that match.")
    is_complete: bool = Field(
        description="False if there were too many to count. Each count is then a least."
    )
    kind: list[Count] = Field(description="This and the next three have the commonest values first.")
    agent: list[Count]
    tool: list[Count]
    owner: list[Count]


class Attempt(BaseModel):
    idempotency_key: str
    at: float | None = Field(description="When it was last started.")


class Edit(BaseModel):
    status: EditStatus = Field(description="`unknown` if its run has gone on too far to tell.")
    detail: str = Field(description="Why it was refused, or is asked again.")
    item: str | None = Field(description="The item that asks again.")


class Aside(BaseModel):
    question: str
    answer: str


class Context(BaseModel):
    message: str = Field(description="The last that the agent had been sent.")
    said: str = Field(description="What the model wrote with its call.")
    attempt: Attempt | None = Field(description="The call that an `uncertain` item is in doubt about.")
    edit: Edit | None = Field(description="What became of the edit, if it was approved with one.")
    asides: list[Aside] = Field(description="The latest that were answered while it has been open.")
    may_ask: bool = Field(description="Whether this principal may send its root thread an aside.")
