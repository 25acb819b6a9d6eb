"""The file tools work on the store alone. Every model here is scripted."""

import pytest

from stepwell import File, Message, Rule, Runtime
from stepwell.errors import NotFound, UsageError
from stepwell.workspace import Bounds, Workspace
from tests.support.documents import png
from tests.support.workspaces import coder, contents, do, fill, on_disk, script, worker, write


def read(path, **more):
    return ["read_file", {"path": path, **more}]


def edit(path, old, new, **more):
    return ["edit_file", {"path": path, "old_text": old, "new_text": new, **more}]


@pytest.mark.each_store
async def test_changes_are_in_the_store_and_nowhere_else(source, cache):
    async with Runtime(coder(source)) as runtime:
        told = await do(
            runtime,
            write("new/c.txt", "three"),
            edit("a.txt", "one", "uno"),
            ["delete_file", {"path": "src"}],
            read("/workspace/a.txt"),
            ["list_files", {}],
        )
    assert told == ["Wrote new/c.txt.", "Edited a.txt.", "Deleted src.", "uno\n", "a.txt\nnew/\nnew/c.txt"]
    async with Runtime() as runtime:
        assert await contents(runtime) == {"a.txt": "uno\n", "new/c.txt": "three"}
        changes = (await runtime.files("t")).changes()
    assert changes == {"a.txt": "changed", "new/c.txt": "added", "src/b.py": "deleted"}
    assert (on_disk(source), cache.exists()) == ({"a.txt": "one\n", "src/b.py": "print(2)\n"}, False)


async def test_calls_of_one_step_see_those_before_them():
    async with Runtime(coder()) as runtime:
        told = await do(
            runtime, [write("a", "1"), read("a"), edit("a", "1", "2"), write("b", "3"), read("a")]
        )
        assert (told[1], told[4], await contents(runtime)) == ("1", "2", {"a": "2", "b": "3"})


async def test_the_source_is_read_once(source):
    async with Runtime(coder(source)) as runtime:
        await do(runtime, read("a.txt"))
        (source / "a.txt").write_text("later")
        assert await do(runtime, read("a.txt")) == ["one\n"]
        assert await do(runtime, read("a.txt"), thread="other") == ["later"]


async def test_no_path_leads_outside(source, tmp_path):
    (tmp_path / "secret").write_text("hidden")
    for name, target in {"up": "..", "out": tmp_path / "secret", "loop": "loop", "in": "src"}.items():
        (source / name).symlink_to(target)
    paths = ["../secret", str(tmp_path / "secret"), "up/secret", "out", "src/../../secret", "/workspace/../x"]
    async with Runtime(coder(source)) as runtime:
        told = await do(runtime, [*map(read, paths), *(write(path, "x") for path in paths)])
        assert all("leads outside" in text for text in told)
        told = await do(runtime, [read("in/b.py"), read("loop"), write("a.txt/x", ""), write("src", "")])
        assert (
            "link to 'src/b.py'" in told[0],
            "circle" in told[1],
            "is a file" in told[2],
            "folder" in told[3],
        ) == (
            1,
            1,
            1,
            1,
        )
        with pytest.raises(UsageError, match="leads outside"):
            await (await runtime.files("t")).read("out")


async def test_a_rule_on_a_path_holds_for_every_spelling(source):
    (source / "in").symlink_to("src")
    (source / "b").symlink_to("src/b.py")
    rule = Rule.deny("*_file*", when=lambda ctx, args: args["path"].split("/")[0] == "src")
    spellings = ["./src/b.py", "/workspace/src/b.py", "x/../src//b.py", "src\\b.py", ".//src/./b.py"]
    async with Runtime(worker(capabilities=[Workspace(source)], rules=[rule])) as runtime:
        for paths, said in [(spellings, "denied"), (["in/b.py", "b"], "link to 'src/b.py'")]:
            calls = [x for path in paths for x in (read(path), write(path, "x"), edit(path, "2", "3"))]
            assert [text for text in await do(runtime, calls) if said not in text] == []
        folders = [[name, {"path": "./src/"}] for name in ("delete_file", "list_files")]
        told = await do(runtime, [*folders, ["search_files", {"text": "2", "path": "./src"}]])
        assert ["denied" in text for text in told] == [True] * 3
        assert "only in case from 'src'" in (await do(runtime, write("SRC/new.py", "x")))[0]
        assert (await runtime.files("t")).changes() == {}


async def test_an_approver_sees_the_normal_form_of_a_path():
    async with Runtime(worker(capabilities=[Workspace()], rules=[Rule.ask("write_file")])) as runtime:
        [item] = (await runtime.run(script(write("/workspace/docs/../a", "x")))).pending
    assert item.arguments["path"] == "a"


async def test_an_edit_keeps_line_endings_and_bytes_that_are_not_utf8(tmp_path):
    source = fill(tmp_path / "source", {"a": b"\xef\xbb\xbfone\r\ntwo\r\n\xe9\r\n", "b": "x x"})
    async with Runtime(coder(source)) as runtime:
        edits = edit("a", "one\ntwo", "1\n2"), edit("b", "x", "y"), edit("b", "z", "y")
        told = await do(runtime, *edits, edit("b", "x", "y", replace_all=True))
        assert await (await runtime.files("t")).read("a") == b"\xef\xbb\xbf1\r\n2\r\n\xe9\r\n"
    assert ("more than once" in told[1], "is not in" in told[2], told[3]) == (1, 1, "Edited b in 2 places.")


async def test_a_long_file_is_read_in_parts_and_searched_across_its_pieces(tmp_path):
    text = "".join(f"line {n}\n" for n in range(1, 200_001))
    source = fill(
        tmp_path / "source", {"log": text, "bin": b"\0line 7\n", "wide": "x" * 3_000_000 + "Needle"}
    )
    boundary = text[: 1 << 20].count("\n") + 1
    async with Runtime(coder(source)) as runtime:
        told = await do(
            runtime,
            read("log", first_line=boundary, max_lines=2),
            ["search_files", {"text": f"LINE {boundary}"}],
            ["search_files", {"text": "line 7"}],
            ["search_files", {"text": "needle"}],
            read("bin"),
        )
    assert (
        told[0]
        == f"line {boundary}\nline {boundary + 1}\n[There is more. Read on with first_line={boundary + 2}.]"
    )
    assert told[1] == f"log:{boundary}: line {boundary}"
    assert (told[2].startswith("log:7: line 7\n"), told[2].endswith("Narrow the search.]")) == (True, True)
    assert (told[3][:8], told[3][-7:], "not text" in told[4]) == ("wide:1: ", "xNeedle", True)


async def test_a_large_tree_is_listed_from_its_top(tmp_path):
    source = fill(tmp_path / "source", {f"d{n % 2}/{n}.py": "" for n in range(400)})
    async with Runtime(coder(source)) as runtime:
        told = await do(runtime, ["list_files", {}], ["list_files", {"pattern": "7.py"}])
    assert told == ["d0/\nd1/\n[There are 400 more. Give a deeper path or a pattern.]", "d1/7.py"]


async def test_an_image_is_an_attachment(tmp_path):
    async with Runtime(coder(fill(tmp_path / "source", {"chart.png": png()}))) as runtime:
        await do(runtime, read("chart.png"))
        [image] = (await runtime.snapshot("t")).messages[2].results[0].images
    assert (image.name, image.data) == ("chart.png", png())


async def test_attached_files_appear_and_overwrite_nothing(source):
    files = File(b"mine", name="a.txt"), File(b"x,y", name="../../data.csv")
    async with Runtime(coder(source)) as runtime:
        result = await runtime.run(Message.user(script(read("data.csv")), *files), thread="t")
        assert "in the workspace: 'a-2.txt', 'data.csv'" in result.output
        await runtime.fork("t", new_thread="fork")
        await do(runtime, read("a.txt"), thread="fork")
        expected = {"a.txt": "one\n", "a-2.txt": "mine", "data.csv": "x,y", "src/b.py": "print(2)\n"}
        assert await contents(runtime) == await contents(runtime, "fork") == expected


async def test_rules_apply_as_to_any_tool():
    agent = worker(capabilities=[Workspace()], rules=[Rule.ask("write_file"), Rule.deny("shell")])
    async with Runtime(agent) as runtime:
        [item] = (await runtime.run(script(write("a", "1")), thread="t")).pending
        assert (item.tool, await contents(runtime)) == ("write_file", {})


async def test_a_file_or_a_tree_over_its_limit_is_refused():
    async with Runtime(coder(bounds=Bounds(file_bytes=10, tree_bytes=15, paths=3))) as runtime:
        told = await do(
            runtime, write("a", "x" * 11), write("a", "x" * 9), write("b", "x" * 9), write("c/d/e", "")
        )
        assert (await runtime.files("t")).paths == ["a"]
    assert ("10 bytes" in told[0], "15 bytes" in told[2], "3 files" in told[3]) == (True, True, True)


async def test_a_thread_with_no_workspace_says_so():
    async with Runtime(worker()) as runtime:
        await runtime.run("Hello.", thread="t")
        with pytest.raises(NotFound, match="has no workspace"):
            await runtime.files("t")


async def test_an_edit_follows_the_endings_at_its_place_in_a_file_that_has_both(tmp_path):
    async with Runtime(coder(fill(tmp_path / "source", {"f": "a\r\nb\r\nc\r\nd\ne"}))) as runtime:
        await do(runtime, edit("f", "a\nb", "1\n2"), edit("f", "c", "3\n4"), edit("f", "d\ne", "5\n6"))
        assert await contents(runtime) == {"f": "1\r\n2\r\n3\r\n4\r\n5\n6"}


async def test_an_edit_that_would_mix_encodings_is_refused(tmp_path):
    source = fill(tmp_path / "source", {"wide": "a=1".encode("utf-16"), "latin": b"caf\xe9 x"})
    async with Runtime(coder(source)) as runtime:
        told = await do(runtime, [edit("wide", "1", "22"), edit("latin", "x", "é"), write("folder/", "")])
        assert (await runtime.files("t")).changes() == {}
    assert ("UTF-8" in told[0], "UTF-8" in told[1], "names a folder" in told[2]) == (True, True, True)


async def test_text_is_read_as_text_whatever_its_name(tmp_path):
    async with Runtime(coder(fill(tmp_path / "source", {"logo.png": "version 1", "pdf": "2"}))) as runtime:
        assert await do(runtime, [read("logo.png"), read("pdf")]) == ["version 1", "2"]


async def test_two_stars_match_no_folder_as_well(source):
    async with Runtime(coder(fill(source, {"src/deep/c.py": ""}))) as runtime:
        told = await do(
            runtime,
            ["list_files", {"pattern": "./src/**/*.py"}],
            ["search_files", {"text": "print", "pattern": "*.rs"}],
        )
    assert told == ["src/b.py\nsrc/deep/c.py", "[There are no such files.]"]
