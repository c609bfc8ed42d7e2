import gzip

import pytest

from tuner.errors import InputError
from tuner.shapes.file import read_shapes

from .cases import files

CLEAN = "m,dtype,weight\n4,float32,2\n8,float64,\n4,float32,1.5\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(CLEAN.encode("utf-8-sig"), mtime=0),
        b"M; DType; Weight\n4.0;float32;3,5\n8;float64;1\n",
        b",m,dtype,weight\n0,4,float32,3.5\n1,8,float64,1\n",  # from pandas
        b"weight,dtype,m\n3.5,float32,4\n1,float64,8\n",
        b'[{"m": 4, "dtype": "float32", "weight": 3.5}, {"dtype": "float64", "m": 8}]',
    ],
)
def test_shapes_read_alike_however_they_were_saved(data):
    shapes = [(each.sizes, each.weight) for each in read_shapes(data, "s", files())]
    assert repr(shapes) == repr([({"m": 4, "dtype": "float32"}, 3.5), ({"m": 8, "dtype": "float64"}, 1)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("m\n", "no shapes"),
        ("m,wieght\n1,1", "no size .wieght..*weight"),
        ("weight\n1", "no column is a size"),
        ("m,M\n1,1", "two columns"),
        ("m,n\n1,1\n2,", "line 3, column .n.: expected a size"),
        ("m\n1\nlarge", "line 3: .*finite number"),
        ("m,weight\n1,-1", "line 2, column .weight."),
        ("m,weight\n1,0", "every weight is 0"),
        ('[{"m": 1, "weight": NaN}]', "shape 1, column .weight."),
        ('[{"m": true}]', "shape 1: .*finite number"),
        ('[{"m": 1}, {"n": 2}]', "shape 1, column .n."),
        ('{"m": 1}', "list of objects"),
        pytest.param("m\n" + "\n".join(map(str, range(5001))), "more than 5,000", id="too many"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(text, message):
    with pytest.raises(InputError, match=message):
        read_shapes(text.encode(), "s", files())
