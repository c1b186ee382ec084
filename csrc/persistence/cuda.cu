// Persistence on the GPU, with a thread for each edge and filtration, so that one large graph fills
// the card as many small ones do.
//
// Kruskal's algorithm is sequential. A triplet merge tree (Smirnov and Morozov, 2017) is not: each
// node keeps the lowest level at which it is known to meet an elder node, and edges may be added in
// any order. The final levels are the deaths, and do not depend on the timing of the atomics.
#include "common/loops.h"
#include "common/reducers.h"
#include "graph/graph.h"
#include "persistence/persistence.h"

namespace gnnops {
namespace {

// Sorting

// A node or an edge in one filtration. `row` holds its value, and is negative for an edge that is
// left out; those come first in their graph, and NaN last. It has no padding, which a copy would
// read unwritten.
template <class T>
struct alignas(sizeof(T) == 4 ? 16 : 8) Cell {
  T value;
  int32_t graph, number;
  std::conditional_t<sizeof(T) == 4, int32_t, int64_t> row;

  __device__ int kind() const { return row < 0 ? 0 : 1 + (value != value); }
  __device__ bool operator<(const Cell& other) const {
    if (graph != other.graph) return graph < other.graph;
    if (kind() != other.kind()) return kind() < other.kind();
    return kind() == 1 && value != other.value ? value < other.value : number < other.number;
  }
};

constexpr int kWays = 8;

// Merges kWays sorted runs: a cell's place is the number of smaller cells in them.
template <class T>
struct MergeRuns {
  const Cell<T>* from;
  Cell<T>* to;
  int64_t count, run;

  __device__ void operator()(int64_t i) const {
    const int64_t base = i - i % count, start = i - i % count % (kWays * run);
    const int64_t stop = lesser(start + kWays * run, base + count);
    const Cell<T> cell = from[i];
    int64_t place = start;
    for (int64_t begin = start; begin < stop; begin += run) {
      int64_t low = begin, high = lesser(begin + run, stop);
      while (low < high) {
        const int64_t middle = (low + high) / 2;
        from[middle] < cell ? low = middle + 1 : high = middle;
      }
      place += low - begin;
    }
    to[place] = cell;
  }
};

// Sorts each row of [width, count] cells, here or in scratch memory.
template <class T>
const Cell<T>* sort_cells(Context& context, Cell<T>* cells, int64_t width, int64_t count) {
  Cell<T>* other = context.scratch<Cell<T>>(width * count);
  for (int64_t run = 1; run < count; run *= kWays) {
    for_each(context, width * count, MergeRuns<T>{cells, other, count, run});
    std::swap(cells, other);
  }
  return cells;
}

// The merge tree

// A level in the high half and an elder node in the low half, so that atomicMin keeps the earliest.
using Link = unsigned long long;
constexpr Link kRoot = ~Link{0};

struct Tree {
  Link* links;

  static __device__ Link link(uint32_t level, uint32_t elder) { return Link{level} << 32 | elder; }
  __device__ Link read(uint32_t node) const { return static_cast<volatile Link*>(links)[node]; }

  // The eldest node that `node` is known to reach at `level`. Shortens the way for the next thread.
  __device__ uint32_t climb(uint32_t node, uint32_t level) const {
    for (Link up = read(node); up >> 32 <= level; up = read(node)) {
      const Link next = read(uint32_t(up));
      if (next >> 32 <= up >> 32) {
        up = link(up >> 32, uint32_t(next));
        atomicMin(links + node, up);
      }
      node = uint32_t(up);
    }
    return node;
  }

  // Of two links from one node the earlier stays, and the two elders meet at the later level. The
  // younger end gets older in each round, so this ends whatever other threads do.
  __device__ void join(uint32_t a, uint32_t b, uint32_t level) const {
    while ((a = climb(a, level)) != (b = climb(b, level))) {
      const uint32_t elder = lesser(a, b);
      const Link old = atomicMin(links + (a ^ b ^ elder), link(level, elder));
      if (old == kRoot) return;
      a = elder, b = uint32_t(old);
      if (old >> 32 > level) level = old >> 32;
    }
  }
};

// The steps. Tables are [width, nodes] or [width, edges], and nodes in trees go by rank.

struct Edge {
  int32_t u, v, number;
  int32_t kept;  // the first copy of an undirected edge
};

struct ListEdges {
  Plan plan;
  Edge* edges;

  static __device__ bool earlier(const Adjacency& a, int32_t row, int32_t other, int32_t number) {
    for (int32_t p = a.offsets[row]; p < a.offsets[row + 1] && a.edges[p] < number; ++p) {
      if (a.neighbours[p] == other) return true;
    }
    return false;
  }

  __device__ void operator()(int64_t p) const {
    const Adjacency &in = plan.incoming, &out = plan.outgoing;
    const int32_t u = in.neighbours[p], v = segment_of(in.offsets, in.rows, p), e = in.edges[p];
    // Either end lists every copy, so read the shorter rows.
    const bool copy =
        (out.degree(u) < in.degree(v) ? earlier(out, u, v, e) : earlier(in, v, u, e)) ||
        (out.degree(v) < in.degree(u) ? earlier(out, v, u, e) : earlier(in, u, v, e));
    edges[e] = {u, v, e, u != v && !copy};
  }
};

enum Step { kCells, kRanks, kJoins, kPairs };

template <class T>
struct State {
  Pairing op;
  const T* values;
  const Edge* edges;
  Cell<T>*new_nodes, *new_edges;
  const Cell<T>*sorted_nodes, *sorted_edges;
  int32_t* ranks;
  Link *links, *tie_links;

  __device__ const Cell<T>& node(int64_t k, int64_t rank) const {
    return sorted_nodes[k * op.nodes() + rank];
  }
  __device__ const Cell<T>& cell(int64_t k, int64_t level) const {
    return op.by_edge ? sorted_edges[k * op.edges() + level] : node(k, level);
  }
  __device__ Cell<T> make(int64_t k, int32_t graph, int32_t number, int64_t row) const {
    return {row < 0 ? T{} : values[row * op.width + k], graph, number, int32_t(row)};
  }

  // The row of a graph's largest value, or -1 if that is NaN.
  __device__ int64_t top(int64_t k, int64_t graph) const {
    int64_t row = node(k, op.ptr[graph + 1] - 1).row;
    const int32_t* offsets = op.plan.incoming.offsets;
    if (op.by_edge && offsets[op.ptr[graph + 1]] > offsets[op.ptr[graph]]) {
      const int64_t last = cell(k, offsets[op.ptr[graph + 1]] - 1).row;
      if (last >= 0) row = op.later(values, k, row, last);
    }
    return values[row * op.width + k] == values[row * op.width + k] ? row : -1;
  }
};

template <class T, Step kStep>
struct NodeStep : State<T> {
  __device__ void operator()(int64_t i) const {
    const Pairing& op = this->op;
    const int64_t k = i / op.nodes(), r = i % op.nodes(), graph = op.batch[r];
    if constexpr (kStep == kCells) {
      this->new_nodes[i] = this->make(k, graph, r, r);
    } else if constexpr (kStep == kRanks) {
      const Cell<T> node = this->node(k, r);
      this->ranks[i - r + node.number] = r;
      this->links[i] = kRoot;
      if (!op.ties) return;
      const int64_t first = op.ptr[graph];
      const auto sorted = [&](int64_t rank) { return this->node(k, first + rank).value; };
      const bool head = op.starts_tie(sorted, r - first, op.ptr[graph + 1] - first);
      this->tie_links[i] = head ? kRoot : Tree::link(0, r - 1);
    } else {
      const int64_t v = this->node(k, r).number, top = this->top(k, graph);
      const bool ends = top >= 0 && this->links[i] != kRoot;
      const Cell<T> killer = ends ? this->cell(k, this->links[i] >> 32) : Cell<T>{};
      op.write(op.components, v, k, v, ends ? killer.row : top);
      op.essential[v * op.width + k] = top >= 0 && !ends;
      if (ends) atomicAdd(op.cycles + killer.number * op.width + k, -1);
      if (!op.by_edge) op.write(op.loops, v, k, v, top);
      if (!op.ties) return;
      op.write_tie(v, k, this->node(k, Tree{this->tie_links + i - r}.climb(r, 0)).number);
    }
  }
};

// Each edge counts as a cycle of its cell, until NodeStep finds that it ended a component.
template <class T, Step kStep>
struct EdgeStep : State<T> {
  __device__ void operator()(int64_t i) const {
    const Pairing& op = this->op;
    const int64_t k = i / op.edges(), p = i % op.edges();
    if constexpr (kStep == kCells) {
      const Edge edge = this->edges[p];
      const int64_t row = edge.kept ? op.entrance(this->values, k, p, edge.u, edge.v) : -1;
      this->new_edges[i] = this->make(k, op.batch[edge.u], p, row);
    } else {
      const Edge edge = this->edges[op.by_edge ? this->cell(k, p).number : p];
      const int64_t top = this->top(k, op.batch[edge.u]);
      if (op.by_edge)
        op.write(op.loops, edge.number, k, edge.kept ? this->cell(k, p).row : top, top);
      if (!edge.kept || top < 0) return;
      const int32_t* ranks = this->ranks + k * op.nodes();
      const int32_t a = ranks[edge.u], b = ranks[edge.v], level = op.by_edge ? p : a < b ? b : a;
      atomicAdd(op.cycles + this->cell(k, level).number * op.width + k, 1);
      Tree{this->links + k * op.nodes()}.join(a, b, level);
    }
  }
};

template <class Element>
struct KeySum {
  using T = Element;
  Adjacency a;
  const T* x;
  bool mean;
  T* out;

  template <class L>
  GNNOPS_INLINE Sum<L> term(const L& lanes, int64_t, int64_t position) const {
    return {lanes.load(x, a.edges[position])};
  }
  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, int64_t row, const Sum<L>& state) const {
    if (row + 1 == a.rows) return;
    lanes.store(out, row, state.value / T(mean && a.degree(row) ? a.degree(row) : 1));
  }
};

// out[r] = the sum or mean of the rows x[i] with keys[i] = r, for r < rows.
template <class T>
void reduce_by_key(Context& context, const T* x, const Indices& keys, int64_t rows, int64_t width,
                   bool mean, T* out) {
  // One more row collects the key that stands for NaN.
  int32_t *offsets = context.scratch<int32_t>(rows + 2),
          *order = context.scratch<int32_t>(keys.size);
  sort_by_key(context, keys, {}, rows + 1, offsets, order, nullptr);
  const Adjacency groups{offsets, order, order, rows + 1, keys.size};
  reduce_rows(context, groups, width, KeySum<T>{groups, x, mean, out});
}

template <class T>
struct Spread {
  const T* means;
  const int32_t* ties;
  T* out;

  __device__ void operator()(int64_t i) const { out[i] = means[2 * ties[i / 2] + i % 2]; }
};

}  // namespace

template <class T>
void pair_up(Context& context, const Pairing& op, const T* values) {
  const int64_t nodes = op.width * op.nodes(), edges = op.width * op.edges();
  if (nodes == 0) return;
  Edge* listed = context.scratch<Edge>(op.edges());
  State<T> state{op,
                 values,
                 listed,
                 context.scratch<Cell<T>>(nodes),
                 context.scratch<Cell<T>>(op.by_edge ? edges : 0),
                 nullptr,
                 nullptr,
                 context.scratch<int32_t>(nodes),
                 context.scratch<Link>(nodes),
                 context.scratch<Link>(op.ties ? nodes : 0)};
  if (const int64_t cells = op.by_edge ? edges : nodes) {
    check_cuda(cudaMemsetAsync(op.cycles, 0, cells * sizeof(int32_t), stream_of(context)));
  }
  for_each(context, op.edges(), ListEdges{op.plan, listed});
  for_each(context, nodes, NodeStep<T, kCells>{state});
  state.sorted_nodes = sort_cells(context, state.new_nodes, op.width, op.nodes());
  if (op.by_edge) {
    for_each(context, edges, EdgeStep<T, kCells>{state});
    state.sorted_edges = sort_cells(context, state.new_edges, op.width, op.edges());
  }
  for_each(context, nodes, NodeStep<T, kRanks>{state});
  for_each(context, edges, EdgeStep<T, kJoins>{state});
  for_each(context, nodes, NodeStep<T, kPairs>{state});
}

template <class T>
void sum_by_entry(Context& context, const Taking& op, const T* x, T* out) {
  reduce_by_key(context, x, {op.entries, op.count}, op.size, 1, false, out);
}

template <class T>
void average_ties(Context& context, const Taking& op, const T* pairs, T* out) {
  T* means = context.scratch<T>(op.count);
  reduce_by_key(context, pairs, {op.ties, op.count / 2}, op.count / 2, 2, true, means);
  for_each(context, op.count, Spread<T>{means, op.ties, out});
}

template void pair_up(Context&, const Pairing&, const float*);
template void pair_up(Context&, const Pairing&, const double*);
template void sum_by_entry(Context&, const Taking&, const float*, float*);
template void sum_by_entry(Context&, const Taking&, const double*, double*);
template void average_ties(Context&, const Taking&, const float*, float*);
template void average_ties(Context&, const Taking&, const double*, double*);

}  // namespace gnnops
