import pytest
from acp import RequestError
from acp import schema as s

from stepwell import Context, tool
from tests.acp.editor import diffs, editing, texts
from tests.support.workspaces import coder, fill, needs_bubblewrap, on_disk, script, sh, worker, write


@pytest.fixture
def project(tmp_path):
    return fill(tmp_path / "project", {"a.txt": "one\n", "b.txt": "two\n"})


async def test_each_call_shows_its_own_change_and_diff_shows_them_all(tmp_path, project):
    a, new = str(project / "a.txt"), str(project / "new.txt")
    steps = write("a.txt", "1\n"), write("a.txt", "2\n"), write("new.txt", "3\n"), write("../out", "4\n")
    async with editing(coder(project), tmp_path) as editor:
        assert "Only the agent's copy has changed." in await editor.ask(script(*steps))
        expected = [[(a, "one\n", "1\n")], [(a, "1\n", "2\n")], [(new, None, "3\n")], []]
        assert [diffs(card) for card in editor.cards] == expected
        assert [card["locations"] for card in editor.cards[2:]] == [[{"path": new}], []]
        await editor.ask("/diff")
        assert diffs(editor.cards[-1]) == [(a, "one\n", "2\n"), (new, None, "3\n")]
        assert on_disk(project) == {"a.txt": "one\n", "b.txt": "two\n"}


@needs_bubblewrap
async def test_a_commands_changes_are_diffs_or_else_are_named(tmp_path, project):
    async with editing(coder(project), tmp_path) as editor:
        await editor.ask(script(sh(r"echo 1 >> a.txt; rm b.txt; printf '\0' > c.bin")))
        (card,) = editor.cards
        assert (card["kind"], [x[1:] for x in diffs(card)]) == (
            "execute",
            [("one\n", "one\n1\n"), ("two\n", "")],
        )
        assert texts(card).endswith("- `deleted: b.txt`\n- `added: c.bin`")


async def test_a_tool_that_changes_files_is_never_of_the_kind_read(tmp_path, project):
    @tool(workspace=True, effect="read")
    def empty(ctx: Context) -> None:
        ctx.path("a.txt").write_text("")

    async with editing(coder(project, [empty]), tmp_path) as editor:
        await editor.ask(script(["empty", {}], ["read_file", {"path": "b.txt"}]))
        assert [card["kind"] for card in editor.cards] == ["edit", "read"]


async def test_a_childs_change_is_shown_and_applied(tmp_path, project):
    async with editing(coder(project, subagents=[worker()]), tmp_path) as editor:
        await editor.ask(script(["worker", {"task": script(write("a.txt", "1\n"))}]))
        assert diffs(editor.cards[1]) == [(str(project / "a.txt"), "one\n", "1\n")]
        await editor.ask("/apply")
        assert on_disk(project)["a.txt"] == "1\n"


async def test_apply_keeps_newer_work_and_leaves_attachments_out(tmp_path, project):
    notes = s.TextResourceContents(uri="file:///elsewhere/notes.txt", text="Buy tea.")
    async with editing(coder(project), tmp_path) as editor:
        assert await editor.ask("/apply") == "The agent has changed no files."
        await editor.ask(script(write("a.txt", "1\n")), s.EmbeddedResourceContentBlock(resource=notes))
        fill(project, {"a.txt": "mine\n"})
        assert "Nothing was written" in await editor.ask("/apply")
        assert on_disk(project)["a.txt"] == "mine\n"
        fill(project, {"a.txt": "one\n"})
        assert (await editor.ask("/apply")).endswith("left out:\n\n- `notes.txt`")
        assert on_disk(project) == {"a.txt": "1\n", "b.txt": "two\n"}


async def test_a_file_of_the_project_is_quoted_and_not_copied_again(tmp_path, project):
    opened = s.TextResourceContents(uri=(fill(project, {"src/c.txt": "3"}) / "src/c.txt").as_uri(), text="3")
    async with editing(coder(project), tmp_path) as editor:
        await editor.ask("Look.", s.EmbeddedResourceContentBlock(resource=opened))
        (exchange,) = await editor.runtime.queries.exchanges(editor.session)
        assert "From `src/c.txt` in the editor" in exchange.request.turns[0].text
        assert (await editor.runtime.files(editor.session)).changes() == {}


async def test_apply_writes_where_the_files_came_from_though_the_app_has_changed(tmp_path, project):
    first = fill(tmp_path / "first", {"a.txt": "one\n"})
    async with editing(coder(first), tmp_path) as editor:
        assert f"a copy of `{first}`" in await editor.ask(script(write("a.txt", "1\n")))
    async with editing(coder(project), tmp_path, editor.session) as editor:
        await editor.ask("/apply")
    assert (on_disk(first)["a.txt"], on_disk(project)["a.txt"]) == ("1\n", "one\n")


async def test_files_with_no_source_are_applied_only_to_a_folder_that_is_named(tmp_path, project):
    async with editing(coder(), tmp_path) as editor:
        await editor.ask(script(write("new.txt", "3\n")))
        for command in ("/apply", "/apply missing"):
            assert (await editor.ask(command)).startswith("Nothing was written")
        await editor.ask("/apply .")
        assert on_disk(project)["new.txt"] == "3\n"


async def test_a_relative_source_starts_from_the_sessions_folder(tmp_path, project, monkeypatch):
    monkeypatch.chdir(fill(tmp_path / "launched", {"private.txt": ""}))
    async with editing(coder("."), tmp_path) as editor:
        said = await editor.ask(script(["list_files", {}], write("a.txt", "1\n")))
        assert "b.txt" in said and "private.txt" not in said
        await editor.ask("/apply")
        assert on_disk(project)["a.txt"] == "1\n"
        for name in ("HOME", "USERPROFILE"):
            monkeypatch.setenv(name, str(project))
        with pytest.raises(RequestError, match="all of your home folder"):
            await editor.begin()


async def test_an_agent_that_was_declared_for_one_folder_refuses_a_session_in_another(tmp_path, project):
    async with editing(worker(), tmp_path, only_in=project) as editor:
        editor.cwd = str(tmp_path)
        with pytest.raises(RequestError, match="uses the working folder"):
            await editor.begin()
