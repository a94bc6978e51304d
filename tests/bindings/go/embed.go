// Prints BERT's hidden states through onnxruntime_go: embed_tokens MODEL TOKEN...
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"

	ort "github.com/yalue/onnxruntime_go"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func row(values []int64) ort.Value {
	tensor, err := ort.NewTensor(ort.NewShape(1, int64(len(values))), values)
	check(err)
	return tensor
}

func main() {
	var tokens, mask []int64
	for _, argument := range os.Args[2:] {
		token, err := strconv.ParseInt(argument, 10, 64)
		check(err)
		tokens = append(tokens, token)
		mask = append(mask, 1)
	}
	ort.SetSharedLibraryPath(os.Getenv("ORT_DYLIB_PATH"))
	check(ort.InitializeEnvironment())
	names := []string{"input_ids", "attention_mask", "token_type_ids"}
	session, err := ort.NewDynamicAdvancedSession(os.Args[1], names, []string{"last_hidden_state"}, nil)
	check(err)
	outputs := []ort.Value{nil}
	check(session.Run([]ort.Value{row(tokens), row(mask), row(make([]int64, len(tokens)))}, outputs))
	for _, value := range outputs[0].(*ort.Tensor[float32]).GetData() {
		fmt.Println(value)
	}
	check(session.Destroy())
}
