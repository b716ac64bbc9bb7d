# The site's navigation. A page that is not named here takes the place of its folder's pattern.
nav:
  - Home: index.md
  - tutorial.md
  - How-to guides:
      - how-to/applications.md
      - how-to/publishing.md
      - how-to/*.md
  - Explanation:
      - explanation/promises.md
      - explanation/*.md
  - Reference:
      - reference/handlers.md
      - reference/*.md
  - Services:
      - services/*.md
  - Internals:
      - internals/architecture.md
      - internals/*.md
