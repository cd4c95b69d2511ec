// caller direct|pick|proxy URL...: see test/bench/calling.py.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func get(url string) []byte {
	response, err := http.Get(url)
	check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(err)
	if response.StatusCode != http.StatusOK {
		log.Fatalf("%s: %s", url, response.Status)
	}
	return body
}

func pick(url string) string {
	var instance struct{ URI string }
	check(json.Unmarshal(get(url), &instance))
	return instance.URI + "/small"
}

func main() {
	way, urls := os.Args[1], os.Args[2:]
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		duration, err := time.ParseDuration(lines.Text() + "s")
		check(err)
		var times []string
		for end := time.Now().Add(duration); time.Now().Before(end); {
			start := time.Now()
			if way == "pick" {
				get(pick(urls[0]))
			} else {
				get(urls[len(times)%len(urls)])
			}
			times = append(times, fmt.Sprint(time.Since(start).Seconds()))
		}
		fmt.Println(strings.Join(times, " "))
	}
}
