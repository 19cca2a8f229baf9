// Greets whoever each task names, one task at a time.
package main

import (
	"encoding/json"
	"log"
	"os"
)

func main() {
	// Unlike a bufio.Scanner, a decoder reads lines of any length.
	tasks, answers := json.NewDecoder(os.NewFile(3, "tasks")), json.NewEncoder(os.NewFile(4, "answers"))
	for tasks.More() {
		var task struct {
			Task uint64
			Body json.RawMessage
		}
		if err := tasks.Decode(&task); err != nil {
			log.Fatal(err)
		}
		var body struct{ Name string }
		answer := map[string]any{"task": task.Task}
		if json.Unmarshal(task.Body, &body) == nil && body.Name != "" {
			answer["result"] = "hello " + body.Name
		} else {
			answer["error"], answer["retry"] = "the body has no name", false
		}
		if err := answers.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}
