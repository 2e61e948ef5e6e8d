"""Writes made-up data for the example jobs into data/, beside this file. Its dates end today."""

from pathlib import Path

import numpy as np
import pandas as pd

FOLDER = Path(__file__).parent / "data"
TOPICS = [
    "parcel courier late arrived tracking damaged box doorstep",
    "price refund invoice charged discount cheap voucher bill",
    "battery screen button charger cable speaker camera case",
]
random, today = np.random.default_rng(0), pd.Timestamp.now().normalize()


def customers(n_rows: int) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "customer_id": [f"C{number:05}" for number in range(n_rows)],
            "months": random.integers(1, 72, n_rows),
            "bill": random.gamma(6, 8, n_rows).round(2),
            "complaints": random.poisson(0.6, n_rows),
            "plan": random.choice(["monthly", "yearly", "family"], n_rows),
        }
    )


def churn(n_rows: int) -> pd.DataFrame:
    table = customers(n_rows)
    risk = table.complaints + 1.5 * (table.plan == "monthly") + table.bill / 40 - table.months / 18
    return table.assign(
        seen_on=today - pd.to_timedelta(random.integers(0, 500, n_rows), "D"),
        churned=np.where(risk + random.logistic(size=n_rows) > 1.5, "yes", "no"),
    )


def spend(n_rows: int) -> pd.DataFrame:
    table = customers(n_rows)
    return table.assign(spend=random.normal(table.bill * np.log1p(table.months) / 4, 5).round(2))


def payments(n_rows: int) -> pd.DataFrame:
    amount, hour = random.lognormal(3, 1, n_rows).round(2), random.integers(0, 24, n_rows)
    is_fraud = np.log(amount) + 2 * (hour < 5) + random.normal(size=n_rows) > 6
    cards = [f"K{number}" for number in random.integers(0, 800, n_rows)]
    return pd.DataFrame({"card": cards, "amount": amount, "hour": hour, "is_fraud": is_fraud})


def reviews(n_rows: int) -> pd.DataFrame:
    bodies = [" ".join(random.choice(topic.split(), 12)) for topic in random.choice(TOPICS, n_rows)]
    return pd.DataFrame({"review_id": [f"R{number}" for number in range(n_rows)], "body": bodies})


def sensors(n_rows: int) -> pd.DataFrame:
    load, wear = random.normal(size=(2, n_rows))
    readings = {"heat": 2 * load + wear, "noise": load + 2 * wear, "power": 3 * load, "shake": wear}
    table = pd.DataFrame(readings) + random.normal(0, 0.2, (n_rows, len(readings)))
    return table.round(3).assign(machine=[f"M{number}" for number in range(n_rows)])


def main() -> None:
    tables = {
        "churn": churn(6000),
        "spend": spend(2000),
        "spend-test": spend(500),
        "payments": payments(4000),
        "new-payments": payments(500).drop(columns="is_fraud"),
        "reviews": reviews(600),
        "new-reviews": reviews(100),
        "sensors": sensors(1000),
        "new-sensors": sensors(300),
    }
    for day in pd.date_range(today - pd.Timedelta(days=7), periods=15):
        tables[f"customers/{day:%Y-%m-%d}"] = customers(1000)
    (FOLDER / "customers").mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(FOLDER / f"{name}.csv", index=False)


if __name__ == "__main__":
    main()
