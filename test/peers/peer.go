// An ordinary Go client or server, for HTTP or gRPC. test/system/harness/peers.py describes it.
//
//	peer call-http|call-grpc TARGET
//	peer serve-http|serve-grpc PORT
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
)

const mostCalls = 50000

// textCodec makes a gRPC message a plain string, so that no generated code is needed.
type textCodec struct{}

func (textCodec) Name() string { return "proto" }

func (textCodec) Marshal(message any) ([]byte, error) { return []byte(message.(string)), nil }

func (textCodec) Unmarshal(data []byte, message any) error {
	*message.(*string) = string(data)
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func repeat(call func() string) {
	for i := 0; i < mostCalls; i++ {
		fmt.Println(call())
		time.Sleep(2 * time.Millisecond)
	}
}

func callHTTP(url string) {
	repeat(func() string {
		response, err := http.Post(url, "text/plain", strings.NewReader("order"))
		check(err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		check(err)
		return string(body)
	})
}

func callGRPC(target string) {
	connection, err := grpc.Dial(target, grpc.WithInsecure())
	check(err)
	repeat(func() (answer string) {
		check(connection.Invoke(context.Background(), "/Orders/Place", "order", &answer))
		return answer
	})
}

func serveHTTP(port string) {
	handler := http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		if request.URL.Path != "/echo" {
			body = []byte(port)
		}
		response.Header().Set("Request-Version", request.Proto)
		response.Write(body)
	})
	check(http.ListenAndServe("127.0.0.1:"+port, h2c.NewHandler(handler, &http2.Server{})))
}

func serveGRPC(port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	check(err)
	handler := func(_ any, stream grpc.ServerStream) error {
		if err := stream.RecvMsg(new(string)); err != nil {
			return err
		}
		return stream.SendMsg(port)
	}
	check(grpc.NewServer(grpc.UnknownServiceHandler(handler)).Serve(listener))
}

func main() {
	encoding.RegisterCodec(textCodec{})
	roles := map[string]func(string){
		"call-http":  callHTTP,
		"call-grpc":  callGRPC,
		"serve-http": serveHTTP,
		"serve-grpc": serveGRPC,
	}
	roles[os.Args[1]](os.Args[2])
}
