use tickets::{Inputs, Model, Row};

fn inputs(subject: &[&[&str]]) -> Inputs {
    Inputs {
        subject: subject.iter().map(|row| row.iter().map(|text| text.to_string()).collect()).collect(),
        plan: vec![vec!["pro".into()]; subject.len()],
        months: burn::Tensor::zeros([subject.len(), 1], &Default::default()),
    }
}

#[test]
fn each_row_gets_its_prediction() {
    let row = |subject: &str| Row { subject: subject.into(), plan: "équipe".into(), months: 3.0 };
    let predictions = Model::default().predict(&[row("Refund\0 the \"invoice\""), row("🦀 crashes")]).unwrap();
    let labels: Vec<_> = predictions.iter().map(|prediction| prediction.output_label.as_str()).collect();
    assert_eq!(labels, ["billing", "bugs"]);
    assert!(predictions[1].output_probability["bugs"] > 0.5);
}

#[test]
fn no_rows_get_no_predictions() {
    assert_eq!(Model::default().predict(&[]).unwrap(), []);
}

#[test]
fn ragged_or_wide_rows_are_an_error() {
    let error = |subject| Model::default().try_forward(inputs(subject)).unwrap_err().to_string();
    assert_eq!(error(&[&["a"], &[]]), "input `subject` has rows of different lengths, but needs rows of one length");
    assert_eq!(error(&[&["a", "b"]]), "input `subject` has shape [1, 2], but needs shape [1, 1]");
}
