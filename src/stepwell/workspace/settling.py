"""`SettleFiles`: read the source, merge what children and uploads changed, and put attachments in."""

from stepwell.errors import UnreadableRecord
from stepwell.files import loading
from stepwell.kernel.features.workspace.actions import FilesSettled, SettleFiles
from stepwell.kernel.format.files import File
from stepwell.stores.protocol import Store
from stepwell.workspace.bounds import MAX_NAME_BYTES, OverLimit
from stepwell.workspace.folders.source import Source
from stepwell.workspace.transaction import Settings
from stepwell.workspace.versions import merging, trees
from stepwell.workspace.versions.repository import Packer, Repository, off_the_loop
from stepwell.workspace.versions.trees import Entry, Tree


async def settle(
    store: Store, thread: str, nonce: str, settings: Settings, action: SettleFiles
) -> FilesSettled:
    repository, versions, packer = Repository(store, nonce), action.versions, Packer()
    try:
        if versions.current:
            tree = await repository.tree(versions.current)
        else:
            tree = await _read_source(repository, settings, store)
        entries, conflicts = await merging.merged(repository, tree.entries, versions.incoming)
        paths = []
        for file in action.attachments:
            data = (await loading.load(store, thread, file)).data
            entry = await off_the_loop(len(data), lambda: packer.add_file(data))  # noqa: B023
            paths.append(_put_in(entries, file, entry))
        settled = await repository.commit(tree, trees.differences(tree.entries, entries), packer)
    except OSError as error:
        problem = f"The workspace's source cannot be read at {error.filename}: {error.strerror}."
        return FilesSettled(action.id, error=f"{problem} Check `source`, or add that path to .gitignore.")
    except OverLimit as error:
        remedy = "Add what the agent does not need to .gitignore, or raise the workspace's `Bounds`."
        return FilesSettled(action.id, error=f"The workspace's source is too large. {error} {remedy}")
    except UnreadableRecord as error:
        return FilesSettled(action.id, error=str(error))
    source = versions.source or tree.version
    return FilesSettled(action.id, settled.version, source, tuple(dict.fromkeys(paths)), tuple(conflicts))


async def _read_source(repository: Repository, settings: Settings, store: Store) -> Tree:
    packer, changes = Packer(), trees.Changes()
    if settings.source:
        source = Source(settings.source, settings.include, settings.rebuilt, settings.bounds, store.path)
        changes = await repository.pack(source.read(packer), packer)
    return await repository.commit(trees.EMPTY, changes, packer)


def _put_in(entries: dict[str, Entry], file: File, entry: Entry) -> str:
    """The file goes at the top, under its own name unless another file has that."""
    name = file.name.replace("\\", "/").rpartition("/")[2]
    name = name.encode()[-(MAX_NAME_BYTES - 10) :].decode(errors="ignore")
    name = name if name.strip(".") else f"attachment.{file.media_type.rpartition('/')[2]:.20}"
    path = name if entries.get(name) == entry else trees.free_name(entries, name)
    entries[path] = entry
    return path
