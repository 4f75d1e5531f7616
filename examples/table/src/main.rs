//! Scores each support ticket of a CSV file with the scikit-learn pipeline that `train.py` made.

use std::error::Error;

mod model {
    include!(concat!(env!("OUT_DIR"), "/model/tickets.rs"));
}

use model::{Model, Row};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: table FILE.csv")?;
    let mut reader = csv::Reader::from_path(path)?;
    if reader.headers()? != vec!["subject", "plan", "months"] {
        return Err("the columns must be subject, plan and months".into());
    }
    let mut rows = Vec::new();
    for record in reader.deserialize() {
        let (subject, plan, months) = record?;
        rows.push(Row { subject, plan, months });
    }

    let mut writer = csv::Writer::from_writer(std::io::stdout());
    writer.write_record(["subject", "team", "probability"])?;
    for (row, prediction) in rows.iter().zip(Model::default().predict(&rows)?) {
        let probability = prediction.output_probability[&prediction.output_label];
        writer.write_record([&row.subject, &prediction.output_label, &format!("{probability:.2}")])?;
    }
    Ok(writer.flush()?)
}
