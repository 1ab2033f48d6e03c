package e2e

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"treeline/test/stack"
)

// tab is a page in headless Chromium.
type tab struct {
	*pipeline
	ctx context.Context
}

func (p *pipeline) browse(url string) tab {
	path, err := stack.Chromium(p.Context())
	p.must(err)
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	})
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // it does not start as root otherwise
	}
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	p.Cleanup(closeBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	p.Cleanup(closeTab)
	p.must(chromedp.Do(ctx, chromedp.Navigate(url)))
	return tab{p, ctx}
}

// sees waits until an element is visible and has the texts.
func (t tab) sees(selector string, texts ...string) {
	t.Helper()
	t.until(selector+" shows "+strings.Join(texts, " and "), func() bool {
		shown, err := chromedp.Run(t.ctx, chromedp.Evaluate[string]("[...document.querySelectorAll(`"+selector+"`)].filter(e => e.checkVisibility()).map(e => ' ' + e.textContent).join()"))
		t.must(err)
		return shown != "" && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) })
	})
}

func (t tab) holds(expression string) {
	t.Helper()
	if holds, err := chromedp.Run(t.ctx, chromedp.Evaluate[bool](expression)); err != nil || !holds {
		t.Fatalf("on the page, %s is not true (%v)", expression, err)
	}
}

func TestStatusPage(t *testing.T) {
	t.Parallel()
	const markup = "<i id=x>t"
	p := newPipeline(t, "")
	p.in(application, tableT+manyInT+`ANALYZE t; CREATE TABLE "`+markup+`" (id int PRIMARY KEY)`)
	p.configure("max_lag: 1m\nsnapshot: {rows_per_second: 4}\nhttp: {listen: '127.0.0.1:0', tokens: [sesame]}\ntables: [{name: t}, {name: '\"" + markup + "\"'}]")
	p.start("producer", "consumer", "monitor")
	answers("monitor", "/", 401)(p)

	page := p.browse(strings.Replace(p.address("monitor"), "//", "//anyone:sesame@", 1))
	page.sees("#tables", "loading", "of about 3,000 rows", markup)
	page.sees("#headline", "healthy")
	page.sees("#lag path.producer")
	page.holds("document.querySelector('progress').value < 1 && !document.getElementById('x')")
	page.holds("getComputedStyle(document.getElementById('stages')).display != 'block'")
	page.holds("performance.getEntriesByType('resource').every(r => new URL(r.name).host == location.host)")
	page.holds("(document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'})), !window.ran)")
	exports("monitor", `treeline_state{stage="consumer",state="loading",table="public.t"} 1`, `treeline_load_rows{table="public.t"} `)(p)

	p.stop("consumer")
	page.sees("#consumer.down.fault")
	page.sees("#problems", "no consumer is at work", "start treeline consumer")
	page.holds("document.title.includes('1 fault') && document.getElementById('lost').hidden")

	p.stop("monitor")
	page.sees("#lost", "no longer answers")
}
