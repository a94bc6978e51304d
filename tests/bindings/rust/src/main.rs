//! Prints BERT's hidden states through the `ort` crate: embed MODEL TOKEN...

use ort::{session::Session, value::Tensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let model = arguments.next().ok_or("give a model")?;
    let tokens: Vec<i64> = arguments.map(|token| token.parse()).collect::<Result<_, _>>()?;
    let count = tokens.len();
    let row = |values: Vec<i64>| Tensor::from_array(([1, count], values));
    let environment = ort::init().build()?;
    let mut session = Session::builder(&environment)?.commit_from_file(model)?;
    let outputs = session.run(ort::inputs![
        "input_ids" => row(tokens)?,
        "attention_mask" => row(vec![1; count])?,
        "token_type_ids" => row(vec![0; count])?,
    ])?;
    for value in outputs[0].try_extract_tensor::<f32>()?.1 {
        println!("{value}");
    }
    Ok(())
}
