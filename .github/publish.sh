#!/usr/bin/env bash
# Usage: publish.sh PARTS SITE
# Joins the results folders PARTS/TRACK-* into the history branch, and writes the site of each track into SITE.
# The history is pushed and the site is written even if something is new; the exit status then says so.
set -euo pipefail
shopt -s nullglob
parts=$1 site=$2 branch=history status=0

history=$(mktemp -d)
trap 'rm -rf "$history"; git worktree prune' EXIT
remote=$(git ls-remote --heads origin "$branch")
if [ -n "$remote" ]; then
  git fetch --quiet --depth=1 origin "$branch"
  start=FETCH_HEAD
else
  start=$(git -c user.name=nightly -c user.email=nightly@invalid commit-tree -m "Start the history" "$(git mktree </dev/null)")
fi
git worktree add --quiet --detach "$history" "$start"
# Failures' files would stay in the branch for ever, and the pages can be rebuilt.
printf '%s\n' failures/ report-pages/ index.html >"$history/.gitignore"

staged=$(mktemp -d)
links=""
for track in tested newest cuda; do
  tonight=()
  for part in "$parts/$track"-*; do
    if [ -d "$part/runs" ]; then tonight+=("$part"); fi
  done
  if [ ${#tonight[@]} -gt 0 ]; then
    make nightly RESULTS="$history/$track" JOIN="${tonight[*]}" MARKDOWN="$staged/summary.md" || status=1
  fi
  if [ -d "$history/$track/runs" ] && [ ! -f "$history/$track/index.html" ]; then
    make report RESULTS="$history/$track" || status=1
  fi
  if [ -f "$staged/summary.md" ]; then
    { echo "# $track"; cat "$staged/summary.md"; } >>"${GITHUB_STEP_SUMMARY:-/dev/null}"
    rm "$staged/summary.md"
  fi
  if [ -f "$history/$track/index.html" ]; then
    tar -C "$history" --exclude='*.jsonl' --exclude='.*' -cf - "$track" | tar -C "$staged" -xf -
    title=$(sed -n 's|^<title>\(.*\) · harness</title>$|\1|p' "$history/$track/index.html")
    links+="<li><a href=\"$track/index.html\">$track</a>: $title</li>"
  fi
done
if [ -z "$links" ]; then
  echo "no part has results, and there is no history to publish" >&2
  exit 1
fi
cat >"$staged/index.html" <<PAGE
<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"><title>Nightly</title>
<body style="font: 18px/2 system-ui, sans-serif"><h1>Nightly</h1><ul>$links</ul></body></html>
PAGE
chmod 755 "$staged"
mv -T "$staged" "$site"

git -C "$history" add --all
git -C "$history" -c user.name=nightly -c user.email=nightly@invalid commit --quiet --allow-empty -m "Add a night's runs"
git push --quiet origin "$(git -C "$history" rev-parse HEAD):refs/heads/$branch"
exit "$status"
