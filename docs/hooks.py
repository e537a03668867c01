"""What MkDocs needs to build the site from pages that are also read on a git host."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("README.md", "CHANGELOG.md", "policies/README.md", "docs/*.md", "hardware/*.md")
LINK = re.compile(r"\]\(([^)#:]+)[)#]")
NAMED_FOR_TASKS = set(re.findall(r"`(\w+)[`(.]", (ROOT / "docs" / "own-task.md").read_text("utf-8")))


def on_files(files, config):
    """Lays the site out as the repository is, so that one relative link works in both."""
    pages = {page for pattern in PAGES for page in ROOT.glob(pattern)}
    linked = {(page.parent / link).resolve() for page in pages for link in LINK.findall(page.read_text("utf-8"))}
    styles = {ROOT / name for name in config.extra_css}
    ours = [
        File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in sorted(pages | linked | styles)
        if path.is_file()  # MkDocs reports the link to any other
    ]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *ours])


class ApiReference(griffe.Extension):
    """Adjusts what mkdocstrings has read from the source."""

    def on_attribute_instance(self, *, attr, **_):
        """Describes a field by its `Doc(...)`, or by the comment at the end of its line."""
        described = re.search(r'Doc\(\s*"(.*?)"|  # (?!noqa|type:)(.*)', attr.source)
        if described and not attr.docstring:
            attr.docstring = griffe.Docstring(described[1] or described[2], parent=attr)
        if isinstance(attr.annotation, griffe.ExprSubscript) and str(attr.annotation.left) == "Annotated":
            attr.annotation = attr.annotation.slice.elements[0]

    def on_class_members(self, *, cls, **_):
        """Leaves out private members, also those without an underscore."""
        for name, member in list(cls.members.items()):
            is_unlisted = cls.name.endswith(("Task", "Controller", "Trials")) and name not in NAMED_FOR_TASKS
            is_set_in_init = member.is_attribute and member.source.startswith("self.")
            if name != "__init__" and (name.startswith("_") or is_unlisted or is_set_in_init):
                cls.del_member(name)
