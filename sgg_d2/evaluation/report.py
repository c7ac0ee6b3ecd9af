"""Show and store the result of :meth:`SceneGraphMetrics.report`."""

import json
from pathlib import Path
from typing import Any

from tabulate import tabulate

from sgg_d2.evaluation.metrics import KS
from sgg_d2.outputs import write_text

DESCRIPTIONS = {
    "R": "recall",
    "mR": "mean recall over predicates",
    "F": "harmonic mean of R and mR",
    "MR": "mean of R and mR",
    "ngR": "R, no graph constraint",
    "ng-mR": "mR, no graph constraint",
    "zR": "zero-shot recall",
    "ng-zR": "zR, no graph constraint",
    "HR": "mR of head predicates",
    "TR": "mR of tail predicates",
    "A": "accuracy on annotated pairs",
}


def format_report(report: dict[str, Any]) -> str:
    protocol = report["protocol"]
    if protocol["name"] == "detection":
        scores = [[key, value] for key, value in report.items() if key.endswith("AP50")]
        table = tabulate(scores, floatfmt=".2f", missingval="n/a", tablefmt="plain")
        return f"Detection on {protocol['split']}: {protocol['images']} images.\n{table}"
    rows = [
        [name, *(report[f"{name}@{k}"] for k in KS), description]
        for name, description in DESCRIPTIONS.items()
        if f"{name}@{KS[0]}" in report
    ]
    lines = [
        f"{protocol['task']} on {protocol['split']}: {protocol['images']} images, "
        f"{protocol['images_with_relations']} with relations. IoU >= {protocol['iou']}, "
        f"relation NMS: {protocol['relation_nms']}.",
        f"Graph constraint: {protocol['graph_constraint']}.",
        f"Averaging: {protocol['averaging']}.",
        tabulate(rows, ["", *(f"@{k}" for k in KS), ""], floatfmt=".2f", missingval="n/a"),
    ]
    totals = [
        key for key in ("AP50", "wmAP_rel", "wmAP_phr", "score_wtd") if report.get(key) is not None
    ]
    lines += [f"{key}: {report[key]:.2f}" for key in totals]
    if zero_shot := protocol.get("zero_shot"):
        count = zero_shot["unseen_relations"]
        ending = "." if count else ", so it is not applicable."
        lines.append(
            f"Zero-shot recall counts {count} relations with {zero_shot['source']}{ending}"
        )
    if shuffled := report.get("shuffled_names"):
        columns = {"novel": report, "HM with base": report["HM"]}
        columns |= {"names shuffled": shuffled["mean"], "% as good": shuffled["as_good"]}
        rows = [[key, *(column[key] for column in columns.values())] for key in shuffled["mean"]]
        lines.append(tabulate(rows, ["", *columns], floatfmt=".2f", missingval="n/a"))
    lines += [f"{name}: {scores}" for name, scores in report.get("evaluators", {}).items()]
    return "\n".join(lines)


def save_report(report: dict[str, Any], path: Path) -> None:
    write_text(path, json.dumps(report, indent=2, allow_nan=False) + "\n")
