# The manual as a site. `make docs` builds it with Zensical, which reads this format.
site_name: Stepwell
site_description: A durable runtime for LLM agents that do real things.
docs_dir: build/docs  # tools/manual.py copies docs/ here, and adds the generated pages.
site_dir: build/site

theme:
  font: false  # Web fonts would come from another host.
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

validation:
  invalid_links: true
  invalid_link_anchors: true

# Only what GitHub renders too.
markdown_extensions:
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences: [{name: mermaid, class: mermaid}]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [unpack_typeddict, tools/docstrings.py]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            group_by_category: false
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - index.md
      - start/tutorial.md
      - start/concepts.md
      - start/coming-from.md
  - Guides:
      - Building an agent:
          - guides/tools.md
          - guides/output.md
          - guides/events.md
          - guides/files.md
          - guides/mcp.md
          - guides/capabilities.md
          - guides/agent-files.md
          - guides/testing.md
      - People and safety:
          - guides/approvals.md
          - guides/policy.md
          - guides/guards.md
          - guides/stream-rules.md
      - Context and memory:
          - guides/context.md
          - guides/memory.md
          - guides/skills.md
      - Larger jobs:
          - guides/teams.md
          - guides/workflows.md
          - guides/milestones.md
      - Files and code:
          - guides/workspace.md
          - guides/sandboxes.md
          - guides/coding.md
      - Models:
          - guides/models.md
          - guides/provider-tools.md
          - guides/providers/openai.md
          - guides/providers/anthropic.md
          - guides/providers/gemini.md
          - guides/providers/bedrock.md
          - guides/providers/compatible.md
          - guides/providers/local.md
      - Protocols:
          - guides/ag-ui.md
          - guides/ai-sdk.md
          - guides/a2a.md
          - guides/editors.md
  - Recipes:
      - recipes/nightly-job.md
      - recipes/webhook.md
      - recipes/approval-links.md
      - recipes/fastapi.md
      - recipes/erasing.md
      - recipes/personal-data.md
      - recipes/alerts.md
      - recipes/saga.md
      - recipes/research.md
      - recipes/extractor.md
      - recipes/coding-agent.md
      - recipes/loop.md
      - recipes/evals.md
  - Operating:
      - operating/server.md
      - operating/console.md
      - operating/workers.md
      - operating/schedules.md
      - operating/customers.md
      - operating/deploy.md
      - operating/data.md
      - operating/observing.md
      - operating/metrics.md
      - operating/performance.md
  - Reference:
      - reference/api.md
      - reference/command.md
      - reference/generated/commands.md
      - reference/requests.md
      - reference/limits.md
      - reference/guarantees.md
      - Modules:
          - reference/generated/stepwell.md
          - reference/generated/stepwell.errors.md
          - reference/generated/stepwell.events.md
          - reference/generated/stepwell.models.md
          - reference/generated/stepwell.testing.md
          - reference/generated/stepwell.testing.evals.md
          - reference/generated/stepwell.mcp.md
          - reference/generated/stepwell.a2a.md
          - reference/generated/stepwell.workspace.md
          - reference/generated/stepwell.guards.md
          - reference/generated/stepwell.server.md
          - reference/generated/returned.md
          - reference/generated/stepwell.kernel.md
          - reference/generated/stepwell.kernel.actions.md
          - reference/generated/stepwell.kernel.inputs.md
          - reference/generated/stepwell.kernel.records.md
  - Architecture: architecture.md
