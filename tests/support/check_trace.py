"""Checks standard input against the Trace Event Format, and prints its slices' names and its number of arrows."""
import collections
import json
import sys

events = json.loads(sys.stdin.buffer.read().decode("utf-8"))["traceEvents"]
slices, flows, named = collections.defaultdict(list), collections.defaultdict(dict), set()
for event in events:
    track = event["pid"], event["tid"]
    assert isinstance(event["name"], str) and event["ph"] in "MXsf"
    if event["ph"] == "M":
        assert event["name"] in ("process_name", "thread_name") and isinstance(event["args"]["name"], str)
        named.add(track)
    elif event["ph"] == "X":
        assert event["ts"] >= 0 and event["dur"] >= 0
        slices[track].append((round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000)))
    else:
        assert event["ph"] not in flows[event["id"]] and event["cat"] and event["bp"] == "e"
        flows[event["id"]][event["ph"]] = track, round(event["ts"] * 1000)

for track, spans in slices.items():
    spans.sort()
    assert track in named and all(first[1] <= second[0] for first, second in zip(spans, spans[1:]))
for ends in flows.values():
    assert ends["s"][1] <= ends["f"][1]
    assert all(any(start <= time <= end for start, end in slices[track]) for track, time in ends.values())

texts = [event["args"].get("name", event["args"].get("scope")) for event in events if "args" in event]
print(*filter(None, texts), f"{len(flows)} arrows", sep="\n")
