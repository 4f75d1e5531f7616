//! Puts a head of one's own on MiniLM, trains it, saves the whole, and serves that from threads. Post a sentence.

use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::{prelude::*, tensor::DType};
use burn_store::{BurnpackStore, ModuleSnapshot};
use std::io::Read;
use tiny_http::{Request, Response, Server};
use tokenizers::{EncodeOptions, Result, Tokenizer, TruncationParams};

mod minilm {
    include!(concat!(env!("OUT_DIR"), "/minilm/model.rs"));
}

const TOPICS: [&str; 2] = ["food", "weather"];
const SENTENCES: [(&str, i32); 4] = [("Tasty soup", 0), ("Baking bread", 0), ("Heavy rain", 1), ("Cold wind", 1)];
const WIDTH: usize = 384;
const MOST_TOKENS: usize = 512; // the limit in `tokenizer.json` is a leftover from training
const THREADS: usize = 4;
const LONGEST_REQUEST: u64 = 1 << 20; // bytes

/// The generated model is a field like any other.
#[derive(Module, Debug)]
struct Classifier {
    encoder: minilm::Model,
    head: Linear,
}

impl Classifier {
    fn new(encoder: minilm::Model, device: &Device) -> Self {
        Self { encoder, head: LinearConfig::new(WIDTH, TOPICS.len()).init(device) }
    }

    /// The mean over the tokens.
    fn features(&self, text: &str, tokenizer: &Tokenizer) -> Result<Tensor<2>> {
        let options = EncodeOptions::default().without_padding().with_truncation(TruncationParams::new(MOST_TOKENS));
        let encodings = tokenizer.encode(text, &options).wait()?;
        let input_ids = Tensor::<1, Int>::from_data(encodings[0].ids(), (&Device::default(), DType::I64)).unsqueeze();
        let (attention_mask, token_type_ids) = (input_ids.ones_like(), input_ids.zeros_like());
        let outputs = self.encoder.try_forward(minilm::Inputs { input_ids, attention_mask, token_type_ids })?;
        Ok(outputs.last_hidden_state.mean_dim(1).squeeze_dim(1))
    }
}

/// The encoder stays as it is, so it reads each sentence only once. `examples/fine_tune` trains a model's own layers.
fn train(mut model: Classifier, tokenizer: &Tokenizer) -> Result<Classifier> {
    let features = SENTENCES.iter().map(|(text, _)| model.features(text, tokenizer)).collect::<Result<_>>()?;
    let features = Tensor::from_inner(Tensor::cat(features, 0));
    let topics = Tensor::from_data(SENTENCES.map(|(_, topic)| topic), &features.device());
    let (loss, mut optimizer) = (CrossEntropyLossConfig::new().init(&features.device()), AdamConfig::new().init());
    let mut head = model.head.train();
    for _ in 0..100 {
        let gradients = loss.forward(head.forward(features.clone()), topics.clone()).backward();
        let gradients = GradientsParams::from_grads(gradients, &head);
        head = optimizer.step(1e-2, head, gradients);
    }
    model.head = head.valid();
    Ok(model)
}

fn topic(request: &mut Request, model: &Classifier, tokenizer: &Tokenizer) -> Result<&'static str> {
    let mut text = String::new();
    request.as_reader().take(LONGEST_REQUEST).read_to_string(&mut text)?;
    let scores = model.head.forward(model.features(&text, tokenizer)?);
    Ok(TOPICS[scores.argmax(1).into_scalar::<i64>() as usize])
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next().unwrap_or("127.0.0.1:8080".into());
    let file = arguments.next().unwrap_or("classifier.bpk".into());
    let (tokenizer, device) = (tokenizers::from_str(include_str!(env!("TOKENIZER")))?, Device::default());
    let trained = train(Classifier::new(minilm::Model::default(), &device), &tokenizer)?;
    trained.save_into(&mut BurnpackStore::from_file(&file).overwrite(true))?;
    drop(trained);

    // A server needs only that file, and its threads share one model.
    let mut model = Classifier::new(minilm::Model::new(&device), &device);
    model.load_from(&mut BurnpackStore::from_file(&file))?;
    let server = Server::http(address)?;
    println!("listening on http://{}", server.server_addr());
    let serve = || {
        for mut request in server.incoming_requests() {
            let response = match topic(&mut request, &model, &tokenizer) {
                Ok(topic) => Response::from_string(format!("{topic}\n")),
                Err(error) => Response::from_string(format!("{error}\n")).with_status_code(400),
            };
            if let Err(error) = request.respond(response) {
                eprintln!("cannot answer: {error}");
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(serve);
        }
    });
    Ok(())
}
