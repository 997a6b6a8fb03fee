# Copy this file to .github/workflows/, and job.sh and check.py to ci/.
name: Agent review

on: pull_request

permissions:
  contents: read
  pull-requests: write

jobs:
  review:
    # A pull request from a fork gets no secrets, and cannot be commented on.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install harnesslog and the agent
        env:
          HARNESSLOG_SOURCE: ${{ vars.HARNESSLOG_SOURCE }} # What pip installs it from, such as git+https://...
        run: |
          pip install "harnesslog[testing] @ $HARNESSLOG_SOURCE"
          npm install --global @anthropic-ai/claude-code
      - name: Run the agent, and write the step summary
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: ci/job.sh claude -p "Review this project for bugs" --output-format stream-json --verbose
      - name: Put the report on the pull request
        if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file report.md --edit-last --create-if-none
      # Unlike the report, this holds prompts and answers. Leave it out if the repository is public.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: runs
          path: runs.jsonl
