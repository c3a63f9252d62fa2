"""Structure search beside pyagrum's, on rows drawn from the alarm network."""

import pyagrum

import mql
from benchmarks.timing import best_of, header, row, statement

# The sample's columns abbreviate the network's variables, in another order.
ALARM_NAMES = """CVP PCWP HISTORY TPR BP CO HRBP HREKG HRSAT PAP SAO2 FIO2 PRESS EXPCO2 MINVOL MINVOLSET HYPOVOLEMIA
LVFAILURE ANAPHYLAXIS INSUFFANESTH PULMEMBOLUS INTUBATION KINKEDTUBE DISCONNECT LVEDVOLUME STROKEVOLUME CATECHOL
ERRLOWOUTPUT HR ERRCAUTER SHUNT PVSAT ARTCO2 VENTALV VENTLUNG VENTTUBE VENTMACH"""
SEARCHES = {"hill climbing": "useGreedyHillClimbing", "tabu list": "useLocalSearchWithTabuList", "MIIC": "useMIIC"}


def run(data):
    if not data:
        print("This suite needs the public data.")
        return
    with mql.connect() as db:
        db.execute("LOAD NETWORK truth FROM $path", {"path": data / "networks/alarm.bif"})
        db.execute(
            "LOAD TABLE cases FROM $path WITH HEADER true COLUMNS $names",
            {"path": data / "networks/alarm_sample.csv.gz", "names": ALARM_NAMES.split()},
        )
        truth = set(db.execute("SELECT parent, child FROM truth").fetchall())

        def report(name, seconds, edges):
            db.execute(
                "CREATE OR REPLACE MODEL m AS MINE NETWORK FROM cases WITH EDGES $edges", {"edges": sorted(edges)}
            )
            ((*_, bic),) = db.execute("EVALUATE FROM cases USING m").fetchall()
            turned = {edge for edge in edges if edge[::-1] in truth}
            extra, missing = len(edges - truth - turned), len(truth - edges) - len(turned)
            row(name, seconds, missing, extra, len(turned), missing + extra + len(turned), round(bic))

        header("alarm, 46 edges", "Time (s)", "Missing", "Extra", "Reversed", "Wrong", "BIC")
        report("The true edges", "", truth)
        for score in ("BIC", "BDEU"):
            seconds, found = statement(db, f"SELECT parent, child FROM (MINE NETWORK FROM cases WITH SCORE {score})")
            report(f"MQL, {score}", seconds, set(zip(*found.to_pydict().values(), strict=True)))
        codes = db.execute("FROM cases").df().apply(lambda column: column.factorize()[0])
        for name, method in SEARCHES.items():
            report(f"pyagrum, {name}", *best_of(lambda method=method: learn(codes, method)))


def learn(codes, method):
    learner = pyagrum.BNLearner(codes)
    learner.setNumberOfThreads(1)
    getattr(learner, method)()
    if method != "useMIIC":
        learner.useScoreBIC()
        learner.setMaxIndegree(3)
    graph = learner.learnDAG()
    return {(learner.nameFromId(parent), learner.nameFromId(child)) for parent, child in graph.arcs()}
