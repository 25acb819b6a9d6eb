"""Who may approve what: rules that need several people, the people themselves, and their grants."""

from msgspec.structs import replace

from stepwell import Approve, Rule
from stepwell.errors import NotFound
from tests.simulator.evidence import EXEMPT_TOOL, Panel
from tests.simulator.world import here

VOTERS = ("ada", "bob", "cy", "red")
"""`red` also owns threads."""
PANEL_ABOVE = 4
REFUSALS = ("needs a `by`", "so someone else must", "is not among those", "cannot be approved for always")


def panel(dice):
    who = dice.choice(((), (), ("ada", "bob", "red")))
    count = dice.choice((1, 2, 2, 2) if who else (1, 2, 2, 3))
    return Panel(count, who, excludes_owner=dice.random() < 0.5 or (count == 1 and not who))


def rules(pattern, given):
    if given is None:
        return []
    people = {"approvers": given.count, "who": given.who or None, "exclude_requester": given.excludes_owner}
    return [Rule.ask(pattern, when=_needs_the_panel, reason="It needs the panel.", **people)]


def exemptions(setup):
    return [Rule.allow(EXEMPT_TOOL, despite_untrusted=True)] if setup.untrusted else []


async def _needs_the_panel(ctx, arguments):
    return here().release.is_ours(ctx.tool, arguments) and arguments["amount"] > PANEL_ABOVE


def signed(world, item, decision):
    """Someone puts their name to it, and may make it stand for later calls too."""
    dice, setup = world.dice, world.evidence.setup
    if not (setup.votes or setup.grants):
        return decision
    welcome = [x for x in VOTERS if x not in item.votes and any(q.admits(x) for q in item.quorums)]
    is_careless = not welcome or dice.roll("voter is careless")
    decision = replace(decision, by=dice.choice((*VOTERS, None) if is_careless else welcome))
    may_try = isinstance(decision, Approve) and setup.grants and (item.can_be_granted or dice.random() < 0.2)
    if not (may_try and "amount" in item.arguments and dice.roll("approval for always")):
        return decision
    amount = (decision.arguments or item.arguments)["amount"]
    return replace(
        decision,
        always=True,
        matching={"amount": amount} if dice.roll("grant is narrowed") else None,
        scope="owner" if dice.roll("grant is for the owner") else "tree",
        expires_in=dice.choice((0.05, 0.5, 2.0)) if dice.roll("grant expires") else None,
    )


async def revoke(process):
    world = process.world
    if grants := await process.runtime.grants():
        grant = world.dice.choice(grants)
        try:
            await process.runtime.revoke(grant.id)
        except NotFound:  # It has expired meanwhile, or another has revoked it.
            return
        world.say(f"revoked {grant.id}")
        world.evidence.revoked.setdefault(grant.id, process.store.clock.now())
