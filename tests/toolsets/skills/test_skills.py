import json
import os
import subprocess
import sys
from itertools import pairwise

import pytest

from stepwell import Agent, Skills, tool
from stepwell.errors import UsageError
from stepwell.testing import call
from stepwell.toolsets import folders
from stepwell.toolsets.skills import catalog
from stepwell.toolsets.skills import toolset as skills
from tests.support.agents import Script
from tests.support.model_server import ModelServer, calls

posix = pytest.mark.skipif(os.name != "posix", reason="Links and pipes need POSIX.")
REFUNDS = "---\nname: refunds\ndescription: Refund an order at the café.\n---\n\n# Steps\n\nUp to 50 €.\n"


@pytest.fixture
def folder(tmp_path):
    put(tmp_path / "skills/refunds/SKILL.md", REFUNDS)
    put(tmp_path / "secret.txt", "the secret")
    return tmp_path / "skills"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def add(folder, name, more=""):
    put(folder / name / "SKILL.md", f"---\nname: {name}\ndescription: About {name}.\n{more}---\nDo {name}.")


def read(path):
    return call("read_skill_file", name="refunds", path=path)


async def run(toolset, *wanted):
    model = Script(*([list(wanted)] if wanted else []), "Done.")
    assert (await Agent(model, tools=[toolset]).run("Go.", store=":memory:")).output == "Done."
    return model


def listed(model):
    schemas = [schema for schema in model.requests[0].tools if schema.name == "load_skill"]
    return [line for schema in schemas for line in schema.description.splitlines()[1:]]


async def test_descriptions_come_up_front_and_the_rest_on_request(folder):
    add(folder, "billing")
    for name in ("scripts/pay.py", "references/limits.md", ".env"):
        put(folder / "refunds" / name, f"in {name}")
    model = await run(Skills(folder), call("load_skill", name="refunds"), read(".\\references\\limits.md"))
    assert listed(model) == ["- billing: About billing.", "- refunds: Refund an order at the café."]
    assert "Up to 50" not in repr(model.requests[0].tools)
    assert model.told == [
        "[The skill refunds.]\n\n# Steps\n\nUp to 50 €.\n\n"
        "[Its files, which read_skill_file reads and does not run:]\n"
        "- references/limits.md\n- scripts/pay.py",
        "in references/limits.md",
    ]
    assert [each.spec.effect for each in await Skills(folder).tools()] == ["read", "read"]


async def test_loading_a_skill_only_appends_to_the_request(folder, monkeypatch):
    with ModelServer(calls(("load_skill", {"name": "refunds"})), "Done.", "Again.") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        for _ in range(2):
            await Agent("openai:scripted", instructions="Help.", tools=[Skills(folder)]).run(
                "Go.", thread="t"
            )
    bodies = [request.json for request in server.requests]
    assert len(bodies) == 3 and len({json.dumps(body["tools"]) for body in bodies}) == 1
    assert "Up to 50" in bodies[1]["messages"][-1]["content"]
    for before, after in pairwise(bodies):
        assert after["messages"][: len(before["messages"])] == before["messages"]


async def test_another_process_with_another_folder_gives_the_same_schemas(folder, tmp_path):
    for name in ("zebra", "émile", "apple"):
        add(folder, name)
    here = ascii([each.spec for each in await Skills(folder).tools()])
    code = (
        "import asyncio, sys, stepwell; assert 'yaml' not in sys.modules; "
        "print(ascii([each.spec for each in asyncio.run(stepwell.Skills('moved').tools())]))"
    )
    folder.rename(tmp_path / "moved")
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == here, done.stderr


async def test_no_path_leaves_the_folder_of_its_skill(folder):
    put(folder / "refunds/.env", "the secret")
    put(folder / "secret.txt", "the secret")
    paths = ["../secret.txt", "..\\secret.txt", "a/../../secret.txt", ".. /secret.txt", ".env", "a\0b"]
    paths += [str(folder / "secret.txt"), "C:\\secret.txt", "C:secret.txt", "\\secret.txt", "SKILL.md:stream"]
    model = await run(Skills(folder), *map(read, paths))
    assert len(model.results) == len(paths)
    assert all(result.is_error and "not a path inside" in result.text for result in model.results)


@posix
async def test_links_are_followed_only_within_the_skill(folder, tmp_path):
    skill = folder / "refunds"
    put(skill / ".env", "the secret")
    put(skill / "real.md", "fine")
    links = {"out.txt": "../../secret.txt", "up": tmp_path, "env.md": ".env", "loop": "loop", "self": "."}
    for name, target in {**links, "alias.md": "real.md"}.items():
        (skill / name).symlink_to(target)
    os.mkfifo(skill / "pipe")
    refused = map(read, ["out.txt", "up/secret.txt", "env.md", "loop", "pipe"])
    model = await run(Skills(folder), call("load_skill", name="refunds"), read("alias.md"), *refused)
    assert model.told[0].endswith(":]\n- alias.md\n- real.md") and model.told[1] == "fine"
    assert [result.is_error for result in model.results[2:]] == [True] * 5


@posix
@pytest.mark.parametrize("linked", ["folder", "collection", "SKILL.md", "each file"])
async def test_a_linked_skill_has_its_own_files_and_no_others(tmp_path, linked, caplog):
    real, folder = tmp_path / ".agents/refunds", tmp_path / "skills"
    put(real / "SKILL.md", REFUNDS)
    put(real / "limits.md", "fine")
    put(tmp_path / ".agents/secret.txt", "the secret")
    (real / "out.txt").symlink_to("../secret.txt")
    links = {
        "folder": {"refunds": real, "again": real},
        "collection": {"shop": real.parent, "loop": folder},
        "SKILL.md": {"refunds/SKILL.md": real / "SKILL.md"},
        "each file": {f"refunds/{path.name}": path for path in real.iterdir()},
    }
    for name, target in links[linked].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)
    model = await run(Skills(folder), call("load_skill", name="refunds"), read("limits.md"), read("out.txt"))
    assert len(listed(model)) == 1 and not caplog.messages
    assert model.told[0].endswith(":]\n- limits.md") and model.told[1] == "fine"
    assert model.results[2].is_error


@posix
@pytest.mark.parametrize("name", ["SKILL.md", "refunds.md"])
async def test_a_linked_file_does_not_open_a_folder_that_is_not_the_skills(folder, tmp_path, name):
    (folder / "refunds/SKILL.md").rename(tmp_path / name)
    (folder / "refunds/SKILL.md").symlink_to(tmp_path / name)
    model = await run(Skills(folder), call("load_skill", name="refunds"), read("secret.txt"))
    assert model.told[0].endswith("Up to 50 €.") and model.results[1].is_error


@posix
async def test_a_link_to_nothing_or_to_no_skill_is_reported(folder, tmp_path, caplog):
    (folder / "gone").symlink_to(tmp_path / "nowhere")
    (folder / "odd").mkdir()
    (folder / "odd/SKILL.md").symlink_to(tmp_path / "secret.txt")
    assert len(listed(await run(Skills(folder)))) == 1
    assert len(caplog.messages) == 2 and "the secret" not in caplog.text


async def test_skills_are_found_in_folders_of_a_collection_but_not_inside_a_skill(folder, caplog):
    add(folder / "money/cards", "billing")
    add(folder / "refunds/examples", "sample")
    put(folder / "plain/skill.md", "---\ndescription: About plain.\n---\n")
    assert [line.split(":")[0] for line in listed(await run(Skills(folder)))] == [
        "- billing",
        "- plain",
        "- refunds",
    ]
    assert not caplog.messages


async def test_the_search_for_skills_is_bounded(folder, monkeypatch, caplog):
    add(folder / "a/b/c/d", "deep")
    assert len(listed(await run(Skills(folder)))) == 1 and "has no SKILL.md" in caplog.text
    monkeypatch.setattr(catalog, "MAX_FOLDERS", 3)
    assert len(listed(await run(Skills(folder)))) == 1 and "Only 3 folders" in caplog.text


async def test_a_name_need_not_follow_the_format_or_match_its_folder(folder):
    put(folder / "pdf/SKILL.md", "---\nname: PDF Tools\ndescription: Fill forms.\n---\nFill it.")
    put(folder / "abroad/SKILL.md", REFUNDS.replace("50", "90"))
    model = await run(
        Skills(folder), *(call("load_skill", name=x) for x in ("PDF Tools", "refunds", "abroad"))
    )
    assert [line.split(":")[0] for line in listed(model)] == ["- abroad", "- pdf-tools", "- refunds"]
    assert [told.split("\n")[-1] for told in model.told] == ["Fill it.", "Up to 50 €.", "Up to 90 €."]


@pytest.mark.parametrize("other", ["", "argument-hint: [order] [reason]\nmetadata: x\ntags:\n\t- @a\n"])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Post to #returns, or see issue # 4.", None),
        ("Use when: a parcel comes back:", None),
        ("#returns is the place.", None),
        ("[Beta] Refund it.", None),
        ("[draft]", None),
        ("`refund` it, @ann", None),
        ("*Always* refund.", None),
        ("& more", None),
        ('"Refund" or "return"', None),
        ('"Ship" #1 orders', None),
        ("x" * 1500, None),
        ("Post to\n  #returns when:\n  late.\n# A comment", "Post to #returns when: late."),
        ("\n  Use when: asked", "Use when: asked"),
        ("See\nhttps://example.com too.", "See https://example.com too."),
        ('"Say \\"no\\": #1"  # A comment', 'Say "no": #1'),
        ("'It's late'", "It's late"),
        ("|-\n  One: #1\n  # Two", "One: #1 # Two"),
        ("> Refund it.", "Refund it."),
    ],
    ids=lambda value: ascii(value)[:20],
)
async def test_a_description_is_read_as_its_writer_meant(folder, caplog, written, meant, other):
    put(folder / "refunds/SKILL.md", f"---\nname: refunds # Ours\ndescription: {written}\n{other}---\n")
    assert listed(await run(Skills(folder))) == [f"- refunds: {meant or written}"]
    assert not caplog.messages


async def test_what_cannot_be_read_is_explained(folder, monkeypatch):
    monkeypatch.setattr(skills, "MAX_LISTED_FILES", 2)
    put(folder / "refunds/logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    put(folder / "refunds/huge.txt", "x" * (skills.MAX_FILE_BYTES + 1))
    put(folder / "refunds/empty.txt", "")
    wanted = {
        read("logo.png"): "binary file of 16 bytes",
        read("huge.txt"): "limit of 1,000,000 bytes",
        read("empty.txt"): "is empty",
        read("gone.md"): "is missing",
        read(""): "not a file",
        read("x" * 900): "Check",
        call("load_skill", name="refund"): "There are: refunds.",
        call("load_skill", name="Refunds"): "Only 2 are listed",
    }
    model = await run(Skills(folder), *wanted)
    for told, words in zip(model.told, wanted.values(), strict=True):
        assert words in told and str(folder) not in told


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "does not start with front matter"),
        ("---\nname: bad\n", "never closes"),
        ("---\n---\n", "has no `description`"),
        ("---\nname: bad\ndescription:\n---\n", "has no `description`"),
        ("---\nname: bad\ndescription: # To do\n---\n", "has no `description`"),
        ("---\nname: bad\ndescription: \x1b[1mx\n---\n", "line 3: `description` holds the control"),
        ("---\nname: bad\nname: bad\n---\n", "line 3: `name` is there twice"),
        (f"---\nname: bad\ndescription: {'x' * 4097}\n---\n", "Shorten it to 4,096"),
        (f"---\nname: {'- ' * 2000}\n---\n", "Shorten it to 200"),
        ("x" * 250_001, "limit of 250,000 bytes"),
        ("Возврат денег".encode("cp1251"), "Save it as UTF-8"),
    ],
    ids=lambda value: ascii(value[:24]),
)
async def test_a_bad_skill_is_set_aside_with_one_warning(folder, caplog, content, cause):
    put(folder / "bad/SKILL.md", content)
    toolset = Skills(folder)
    await toolset.tools()
    assert len(listed(await run(toolset))) == 1
    (warning,) = caplog.messages
    assert str(folder / "bad/SKILL.md") in warning and cause in warning


@pytest.mark.parametrize(
    "content",
    [
        REFUNDS.encode("utf-8-sig"),
        REFUNDS.replace("\n", "\r\n").encode("utf-16"),
        REFUNDS.replace("\n", "\r"),
        "\n" + REFUNDS.replace("---\n", "--- \n"),
        REFUNDS.replace(": ", ":\xa0"),
        REFUNDS.replace("Refund an", ">\n  Refund\n  an"),
        REFUNDS.replace("name:", "model: any\nmetadata:\n  version: 1.0\nname:"),
        "<!-- Ours. -->\n" + REFUNDS,
        REFUNDS.replace("name: ", "Name: Other\nname:"),
        REFUNDS.replace("name: refunds\ndescription", "  name: refunds\n  description"),
        REFUNDS.replace("description: ", "summary: &it ").replace("café.", "café.\ndescription: *it"),
        REFUNDS.replace("name: refunds\n", "{name: refunds, ").replace("café.", "café.}"),
    ],
    ids=range(12),
)
async def test_a_skill_reads_the_same_however_it_was_saved(folder, content):
    put(folder / "refunds/SKILL.md", content)
    model = await run(Skills(folder), call("load_skill", name="refunds"))
    assert listed(model) == ["- refunds: Refund an order at the café."]
    assert model.told == ["[The skill refunds.]\n\n# Steps\n\nUp to 50 €."]


async def test_a_misnamed_file_is_pointed_out_and_no_skills_means_no_tools(folder, caplog):
    (folder / "refunds/SKILL.md").rename(folder / "refunds/SKILL.md.txt")
    assert await Skills(folder).tools() == []
    assert "Rename SKILL.md.txt" in caplog.text


async def test_the_folder_of_one_skill_works(folder):
    assert len(listed(await run(Skills(folder / "refunds")))) == 1


@pytest.mark.parametrize("name", ["nowhere", "secret.txt"])
def test_a_missing_folder_is_an_error_at_once(folder, name):
    with pytest.raises(UsageError, match=f"{name} as a folder of skills"):
        Skills(folder.parent / name)


async def test_too_many_skills_fail_the_run(folder, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_SKILLS", 1)
    add(folder, "billing")
    result = await Agent(Script("Done."), tools=[Skills(folder)]).run("Go.", store=":memory:")
    assert result.status == "failed" and "more than 1 skills" in str(result.error)


async def test_allowed_tools_approves_nothing(folder):
    @tool(requires_approval=True)
    def pay() -> str:
        return "paid"

    add(folder, "paying", "allowed-tools: pay\n")
    model = Script(call("load_skill", name="paying"), call("pay"))
    result = await Agent(model, tools=[Skills(folder), pay]).run("Go.", store=":memory:")
    assert "Do paying." in model.told[0] and [item.tool for item in result.pending] == ["pay"]


async def test_edits_are_seen_at_the_next_run_and_an_old_file_is_not_read_again(folder, monkeypatch):
    add(folder, "old")
    os.utime(folder / "old/SKILL.md", (1e9, 1e9))
    toolset, reads, real_read = Skills(folder), [], folders.read
    await run(toolset)
    monkeypatch.setattr(folders, "read", lambda *a: reads.append(a[1].parent.name) or real_read(*a))
    put(folder / "refunds/SKILL.md", REFUNDS.replace("50", "60"))
    add(folder, "new")
    model = await run(toolset, call("load_skill", name="refunds"))
    assert len(listed(model)) == 3 and "60 €" in model.told[0] and reads == ["new", "refunds"]
    (folder / "new/SKILL.md").unlink()
    assert len(listed(await run(toolset))) == 2
