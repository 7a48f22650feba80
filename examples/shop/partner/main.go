// Partner stands in for the shop's partner. It prints what it is asked to do, takes
// its time over catalogues, and answers every other payment or letter with a 429.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"sync/atomic"
	"time"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8081", "serve at this `address`")
	flag.Parse()

	http.HandleFunc("POST /payments/{order}", grudgingly(`{"payment": "pay-%d"}`))
	http.HandleFunc("POST /letters", grudgingly(`{"letter": %d}`))
	http.HandleFunc("POST /pages/{number}", func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(500 * time.Millisecond)
		show(r)
		fmt.Fprintf(w, `{"products": [{"sku": %q, "cents": 999}], "of": 100}`, "sku-"+r.PathValue("number"))
	})
	log.Fatal(http.ListenAndServe(*listen, nil))
}

// grudgingly numbers its answers, and turns every other request away.
func grudgingly(format string) http.HandlerFunc {
	var requests atomic.Int64
	return func(w http.ResponseWriter, r *http.Request) {
		n := requests.Add(1)
		if n%2 == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		show(r)
		fmt.Fprintf(w, format, n/2)
	}
}

func show(r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	log.Printf("%q %#q", r.URL.Path, body)
}
