"""The manual and the sample files name only what exists."""

import json
import re

from operator_tools import request, with_http

from harness import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ALERTS = ROOT / "conf/alerts.yml"
POOL = 'database="app",user="app"'
NODE = 'node="0",host="db",port="5432"'

# A series, and its values in promtool's notation: on a daemon in trouble, and on a sound one.
SERIES = [
    ("node_up", NODE, "0x20", "1x20"),
    ("node_primary", NODE, "1x20", "1x20"),
    ("pool_oldest_wait_seconds", POOL, "2x20", "0x20"),
    ("refusals_total", "", "0+1x20", "3x20"),
    ("pool_backends", POOL + ',state="pinned"', "11x20", "11x20"),
    ("pool_max_backends", POOL + ',pool_mode="transaction"', "20x20", "30x20"),
    ("cluster_serving", 'cluster=""', "0x20", "1x20"),
    ("pool_clients", POOL + ',state="idle"', "90x20", "90x20"),
    ("max_client_conn", "", "100x20", "200x20"),
    ("paused", "", "1x20", "0x20"),
    ("children_crashed_total", "", "0+1x20", "1x20"),
    ("login_failures_total", "", "0+100x20", "0+1x20"),
]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    links = [
        (page, *found)
        for page in PAGES
        for found in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    ]
    assert links
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name}: {path}"
        assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"


def test_the_metrics_are_those_of_the_manual_and_the_alerts(drover):
    server = drover(pool_mode="transaction", **with_http())
    served = set(re.findall(r"# TYPE drover_(\w+)", request(server, "/metrics").text))
    section = (ROOT / "docs/monitoring.md").read_text().partition("### Metrics")[2]
    rows = "".join(re.findall(r"^\|.*", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)", rows)) == served
    assert set(re.findall(r"drover_(\w+)", ALERTS.read_text())) <= served


def test_each_alert_fires_for_the_daemon_in_trouble_and_not_for_its_neighbour(tmp_path):
    names = re.findall(r"alert: (\w+)", ALERTS.read_text())
    assert set(re.findall(r"`(Drover\w+)`", prose(ROOT / "docs/operations.md"))) == set(names)
    test = {
        "interval": "1m",
        "input_series": [
            {"series": f'drover_{name}{{job="j",instance="{who}",{labels}}}', "values": values}
            for name, labels, *both in SERIES
            for who, values in zip(("troubled", "sound"), both, strict=True)
        ],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
                "eval_time": "15m",
                "exp_samples": [
                    {"labels": f'{{alertname="{name}",instance="troubled"}}', "value": 1}
                    for name in names
                ],
            }
        ],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    assert "SUCCESS" in run(["promtool", "test", "rules", tmp_path / "test.yml"])
