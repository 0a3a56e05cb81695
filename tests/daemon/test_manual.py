"""The manual and the sample files name only what exists, and their examples work."""

import json
import re

from logins import PASSWORD, SCRAM, is_admitted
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


def test_the_setup_that_stores_no_password_works_as_written(drover, own_postgres, identity):
    page = (ROOT / "docs/authentication.md").read_text()
    settings, hba, sql, shell = re.findall(r"^```\w*\n(.*?)^```", page, re.M | re.S)[:4]
    backend = own_postgres(hba=[f"hostssl all all all {SCRAM}"], tls=identity)
    backend.sql(sql)
    roles = {
        "plain": ("", True),
        "lasting": ("valid until 'infinity'", True),
        "future": ("valid until '2999-01-01'", True),
        "past": ("valid until '2001-01-01'", False),
        "never": ("valid until '-infinity'", False),
        "boss": ("superuser", False),
    }
    for name, (more, _) in roles.items():
        backend.sql(f"create role {name} login password '{PASSWORD}' {more}")
    files = {
        "page.conf": settings.replace("'*'", "127.0.0.1").replace("db.example.com", "localhost"),
        "pool_hba.conf": hba,
        "pool_passwd": re.search(r"echo '(.*)'", shell)[1],
        "server.crt": identity.cert.read_text(),
        "server.key": identity.key.read_text(),
        "root.crt": identity.ca.read_text(),
    }
    server = drover(backend, include="page.conf", files=files)
    for name, (_, gets_in) in roles.items():
        assert is_admitted(server, name, tls=True) == gets_in, name
    assert not is_admitted(server, "plain")

    backend.reload(hba=["hostssl all all all md5"])
    backend.sql(f"set password_encryption = md5; create role aged login password '{PASSWORD}'")
    assert not is_admitted(server, "aged", tls=True)
    server.configure(files={"pool_hba.conf": hba.replace(SCRAM, "md5")})
    server.reload()
    assert is_admitted(server, "aged", tls=True) and is_admitted(server, "plain", tls=True)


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
