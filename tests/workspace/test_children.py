"""A child works on a fork of its parent's files, and its changes come back with its result."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import Context, File, Limits, Message, Runtime, ToolError, Workflow, tool
from stepwell.workspace import Workspace
from stepwell.workspace.versions import merging, trees
from tests.support.workspaces import coder, contents, do, script, worker, write

pytestmark = pytest.mark.each_store(one_in=4)


def ask(*steps):
    return ["worker", {"task": script(*steps)}]


async def test_children_see_the_parents_files_and_their_changes_are_merged(source):
    async with Runtime(coder(source, subagents=[worker()])) as runtime:
        first, second = ask(["read_file", {"path": "c"}], write("x/1", "1")), ask(write("x/2", "2"))
        told = await do(runtime, write("c", "parent"), [first, second], ["list_files", {"path": "x"}])
    assert (json.loads(told[1])[0], told[3:]) == ("parent", ["x/1\nx/2"])


async def test_a_file_that_both_changed_is_a_conflict_that_the_parent_is_told_of(source):
    async with Runtime(coder(source, subagents=[worker()])) as runtime:
        told = await do(runtime, [ask(write("a.txt", "1")), ask(write("a.txt", "2"))])
        files = await contents(runtime)
    assert "'a.txt': the version of worker-" in told[-1]
    assert {files["a.txt"], files["a.txt.conflict"]} == {"1", "2"}


async def test_the_changes_of_a_child_that_failed_are_not_taken():
    async with Runtime(coder(subagents=[worker(limits=Limits(steps=1))])) as runtime:
        [told] = await do(runtime, ask(write("a", "1"), write("b", "2")))
        assert ("files were not taken" in told, await contents(runtime)) == (True, {})


@tool(workspace=True, effect="read")
def append(ctx: Context, name: str, text: str = "x") -> str:
    with ctx.path(name).open("a") as file:
        file.write(text)
    return " ".join(sorted(x.name for x in ctx.workspace.iterdir()))


async def test_a_node_sees_the_files_of_those_that_it_needs():
    flow = Workflow("flow", capabilities=[Workspace()])
    each = flow.map(["a", "b", "c"], append, lambda item: {"name": item})
    flow.tool(append, {"name": "a", "text": "y"}, after=[each])
    async with Runtime(flow) as runtime:
        assert (await runtime.run({}, thread="t")).output == "a b c"
        assert await contents(runtime) == {"a": "xy", "b": "x", "c": "x"}


async def test_a_file_that_is_sent_to_a_workflow_is_there_for_its_nodes():
    flow = Workflow("flow", capabilities=[Workspace()])
    flow.tool(append, {"name": "a"})
    assert (await flow.run(Message.user("Go.", File(b"1", name="data.csv")))).output == "a data.csv"


async def test_a_conflict_fails_a_workflow():
    flow = Workflow("flow", capabilities=[Workspace()])
    flow.map(["1", "2"], append, lambda item: {"name": "a", "text": item})
    result = await flow.run({})
    assert (result.reason, "'a.conflict'" in result.error) == ("node_failed", True)


def pick_the_second(candidates: list) -> int:
    return 1


async def test_only_the_best_candidate_changes_the_files():
    flow = Workflow("flow", capabilities=[Workspace()])

    @tool(workspace=True, effect="read")
    def attempt(ctx: Context) -> str:
        ctx.path("a").write_text(ctx.thread)
        return ctx.thread

    flow.best_of(attempt, {}, times=3, judge=pick_the_second)
    async with Runtime(flow) as runtime:
        result = await runtime.run({}, thread="t")
        assert await contents(runtime) == {"a": result.output}


def tree_of(files):
    entries = {}
    for path, data in files.items():
        if path not in entries and (above := trees.missing_parents(entries, path)) is not None:
            trees.change(entries, above | {path: trees.Entry("file", data=data)})
    return entries


PATHS = st.sampled_from(["a", "b", "a/a", "a/b", "b/a", "a/a/a"])
TREES = st.dictionaries(PATHS, st.sampled_from([b"1", b"2", b"3"])).map(tree_of)


@pytest.mark.sqlite_only
@given(TREES, TREES, TREES)
def test_a_merge_is_a_tree_and_loses_nobodys_change(base, ours, theirs):
    merged = dict(ours)
    conflicts = {each.path: each.copy for each in merging.merge(merged, base, theirs, "them")}
    assert all(trees.is_folder(merged.get(x)) for path in merged for x in trees.parents(path))
    for path, entry in trees.differences(base, ours).items():
        assert entry is None or entry.kind == "folder" or merged[path] == entry
    for path, entry in trees.differences(base, theirs).items():
        assert entry is None or entry.kind == "folder" or merged[conflicts.get(path, path)] == entry
    if ours == base:
        assert (merged, conflicts) == (theirs, {})


async def test_a_candidate_of_an_earlier_run_changes_no_files():
    flow, judged = Workflow("flow", capabilities=[Workspace()]), []

    @tool(workspace=True, effect="read")
    def attempt(ctx: Context) -> str:
        if not judged:
            ctx.path("a").write_text("rejected")
        return "Done."

    @tool(effect="read")
    def judge(candidates: list) -> int:
        judged.append(candidates)
        if len(judged) == 1:
            raise ToolError("None will do.")
        return 1

    flow.best_of(attempt, {}, times=2, judge=judge)
    async with Runtime(flow) as runtime:
        assert [(await runtime.run({}, thread="t")).status for _ in "12"] == ["failed", "completed"]
        assert await contents(runtime) == {}
