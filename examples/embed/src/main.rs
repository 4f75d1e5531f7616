//! Serves MiniLM's sentence embeddings. Post `{"text": "..."}`, or `{"input_ids": [101, ...]}` from your own tokenizer.

use burn::{prelude::*, tensor::DType};
use serde_json::{Value, json};
use std::io::Read;
use tiny_http::{Header, Request, Response, Server};
use tokenizers::{EncodeOptions, Result, Tokenizer, TruncationParams};

mod minilm {
    include!(concat!(env!("OUT_DIR"), "/minilm/model.rs"));
}

const LONGEST_REQUEST: u64 = 1 << 20; // bytes

fn main() -> Result<()> {
    let tokenizer = tokenizers::from_str(include_str!(env!("TOKENIZER")))?;
    let options = encode_options()?;
    let model = minilm::Model::default();
    let server = Server::http(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:8080"))?;
    println!("listening on http://{}", server.server_addr());
    let is_json: Header = "Content-Type: application/json".parse().expect("a valid header");
    for mut request in server.incoming_requests() {
        let tokens = tokens_of(&mut request, &tokenizer, &options);
        let (status, answer) = match tokens.and_then(|ids| embed(&model, &ids)) {
            Ok(embedding) => (200, json!({ "embedding": embedding })),
            Err(error) => (400, json!({ "error": error.to_string() })),
        };
        let response = Response::from_string(format!("{answer}\n")).with_status_code(status);
        if let Err(error) = request.respond(response.with_header(is_json.clone())) {
            eprintln!("cannot answer: {error}");
        }
    }
    Ok(())
}

/// A long text is cut off at the model's limit. The one in `tokenizer.json` is a leftover from training.
fn encode_options() -> Result<EncodeOptions> {
    let config: Value = serde_json::from_str(include_str!(env!("CONFIG")))?;
    let limit = config["max_seq_length"].as_u64().or(config["model_max_length"].as_u64());
    let limit = limit.ok_or("the model's configuration has no limit for the tokens")?;
    Ok(EncodeOptions::default().without_padding().with_truncation(TruncationParams::new(limit.try_into()?)))
}

fn tokens_of(request: &mut Request, tokenizer: &Tokenizer, options: &EncodeOptions) -> Result<Vec<i64>> {
    let mut body = String::new();
    request.as_reader().take(LONGEST_REQUEST).read_to_string(&mut body)?;
    let mut body: Value = serde_json::from_str(&body)?;
    if let Some(text) = body.get("text").and_then(Value::as_str) {
        let encodings = tokenizer.encode(text, options).wait()?;
        return Ok(encodings[0].ids().iter().map(|&id| id.into()).collect());
    }
    let ids = body.get_mut("input_ids").ok_or("the request needs a string `text`, or `input_ids`")?;
    Ok(serde_json::from_value(ids.take())?)
}

/// The mean over the tokens, scaled to length 1. `try_forward` refuses an unknown token, and too many.
fn embed(model: &minilm::Model, ids: &[i64]) -> Result<Vec<f32>> {
    if ids.is_empty() {
        return Err("0 tokens have no mean".into());
    }
    let input_ids = Tensor::<1, Int>::from_data(ids, (&Device::default(), DType::I64)).unsqueeze();
    let (attention_mask, token_type_ids) = (input_ids.ones_like(), input_ids.zeros_like());
    let outputs = model.try_forward(minilm::Inputs { input_ids, attention_mask, token_type_ids })?;
    let mean = outputs.last_hidden_state.mean_dim(1);
    let length = mean.clone().square().sum_dim(2).sqrt();
    Ok((mean / length).into_data().iter().collect())
}
