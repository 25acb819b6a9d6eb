import pytest

from stepwell import Knowledge, LongTermMemory, Skills
from stepwell.cli.agent_file.declaration import load
from stepwell.errors import UsageError


def declared(folder, text):
    (folder / "agent.toml").write_text(text)
    return load(folder / "agent.toml", "agent.toml")


def test_a_file_declares_its_window_memory_skills_and_knowledge(tmp_path, monkeypatch):
    monkeypatch.setenv("WHO", "ann")
    (tmp_path / "notes").mkdir()
    folders = 'skills = "notes"\nknowledge = "notes"'
    agent = declared(tmp_path, 'context_window = 4096\nmemory = "${WHO}"\nsemantic_search = true\n' + folders)
    assert (agent.context_window, agent.memory, agent.semantic_search) == (4096, LongTermMemory("ann"), True)
    assert [type(each.capability) for each in agent.capabilities] == [Skills, Knowledge]


@pytest.mark.parametrize(
    "line", ["context_window = 8", 'context_window = "big"', 'skills = "gone"', "memory = true"]
)
def test_a_bad_value_is_named_with_its_key(tmp_path, line):
    with pytest.raises(UsageError, match=line.split()[0]):
        declared(tmp_path, line)
